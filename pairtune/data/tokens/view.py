"""What a model's tokenizer makes of a data set, for `check --model`."""

from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.cache import cached_tokens
from pairtune.data.tokens.cutter import long_rows
from pairtune.data.tokens.lengths import choose_limits
from pairtune.data.tokens.sequences import Tokens
from pairtune.data.tokens.tokenizer import (
    Tokenizer,
    length_limit,
    require_fit,
)
from pairtune.data.tokens.warnings import token_warnings
from pairtune.utils.console import table
from pairtune.utils.wording import excerpt, printable, share

_FIRST_ROWS = 2
_BLOCK = 1 << 20


@dataclass(frozen=True)
class TokenView:
    """Each split's lengths, cut rows and unknown tokens, with a few rows as examples."""

    model: str
    max_length: int
    splits: dict[str, dict[str, Any]]
    examples: list[dict[str, Any]]
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """For `check --json`."""
        return asdict(self)

    def lines(self) -> list[str]:
        """For the terminal."""
        rows: list[list[object]] = [["", "mean length", "longest", "long rows", "unknown tokens"]]
        for name, split in self.splits.items():
            cut = f"{split['cut']:,} ({share(split['cut'], split['rows'])})"
            unknown = f"{split['unknown']:,} ({share(split['unknown'], split['tokens'])})"
            rows.append([name, f"{split['mean_length']:.1f}", split["longest"], cut, unknown])
        lines = [*table(rows).split("\n"), *self.warnings]
        for example in self.examples:
            lines.append("{split} {unit} {line}, {why}:".format(**example))
            marked = zip(example["segment_ids"], example["tokens"], strict=True)
            for segment, run in groupby(marked, key=lambda pair: pair[0]):
                tokens = " ".join(token for _, token in run)
                lines.append(f"  segment {segment}: {excerpt(tokens, 300)}")
        return [printable(line) for line in lines]


def view_tokens(
    splits: dict[str, Pairs], model: str, config: Any, tokenizer: Tokenizer, **lengths: Any
) -> TokenView:
    """Tokenize the splits. `model` is the name that the user gave, and `config` transformers'."""
    require_fit(config, tokenizer, model)
    limits = choose_limits(
        next(iter(splits.values())),
        tokenizer,
        length_limit(config, tokenizer),
        **lengths,
    )
    summaries, warnings = {}, []
    examples: list[dict[str, Any]] = []
    for name, pairs in splits.items():
        tokens = cached_tokens(pairs, tokenizer, limits)
        summaries[name] = {
            "rows": len(tokens),
            "tokens": len(tokens.ids),
            "mean_length": len(tokens.ids) / max(1, len(tokens)),
            "longest": int(tokens.lengths.max(initial=0)),
            "cut": tokens.cut,
            "cut_share": tokens.cut / max(1, len(tokens)),
            "unknown": tokens.unknown,
            "unknown_share": tokens.unknown / max(1, len(tokens.ids)),
        }
        # What is past max_length is not lost, since it is read in windows.
        lost = replace(tokens, cut=tokens.cut - len(long_rows(pairs, tokens, tokenizer, limits)))
        warnings += [f"{name}: {warning}" for warning in token_warnings(lost, limits, model)]
        if not examples:
            examples = _examples(name, pairs, tokens, tokenizer)
    return TokenView(model, limits.max_length, summaries, examples, warnings)


def _examples(
    name: str, pairs: Pairs, tokens: Tokens, tokenizer: Tokenizer
) -> list[dict[str, Any]]:
    """The first rows, the longest, and the first with an unknown token."""
    rows = {row: f"{tokens.lengths[row, 0]} tokens" for row in range(len(pairs))[:_FIRST_ROWS]}
    if len(pairs):
        longest = int(tokens.lengths.argmax())
        rows[longest] = f"the longest, {tokens.lengths[longest, 0]} tokens"
    for start in range(0, len(tokens.ids) if tokens.unknown else 0, _BLOCK):
        found = np.flatnonzero(tokens.ids[start : start + _BLOCK] == tokenizer.unk_token_id)
        if len(found):
            row = int(np.searchsorted(tokens.offsets, start + found[0], side="right")) - 1
            rows.setdefault(row, "the first with an unknown token")
            break
    examples = []
    for row, why in rows.items():
        span = slice(*tokens.offsets[row : row + 2])
        examples.append(
            {
                "split": name,
                "unit": pairs.unit,
                "line": int(pairs.lines[row]),
                "why": why,
                "tokens": tokenizer.convert_ids_to_tokens(tokens.ids[span].tolist()),
                "segment_ids": tokens.segments[span].tolist(),
            }
        )
    return examples
