"""How many tokens a sequence may hold: checked if the user said, else taken from the data."""

import math
from dataclasses import replace

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.cache import cached_number
from pairtune.data.tokens.encode import encoder_of, text_chunks
from pairtune.data.tokens.sequences import Limits
from pairtune.data.tokens.tokenizer import Tokenizer
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger

# Nothing is padded to max_length, so a generous one costs only the tokens that it saves.
_COVERED = 0.995
_STEP = 32
_SHORTEST, _LONGEST = 128, 512
_SAMPLE_ROWS = 10_000
_MOST_COUNTED = 2048


def choose_limits(
    pairs: Pairs,
    tokenizer: Tokenizer,
    model_limit: int | None,
    *,
    max_length: int | None = None,
    max_length_a: int | None = None,
    max_length_b: int | None = None,
    apart: bool = False,
) -> Limits:
    """The limits that the flags give, checked; or else a length that nearly all rows fit in."""
    if pairs.text_b is None and max_length_b is not None:
        raise PairtuneError(
            f"--max_length_b limits the second text, but {pairs.source} is read as single texts."
        )
    texts = 1 if apart or pairs.text_b is None else 2
    specials = encoder_of(tokenizer).specials(texts)
    flags = {"--max_length_a": max_length_a, "--max_length_b": max_length_b}
    sides = {flag: length for flag, length in flags.items() if length is not None}
    if max_length is not None:
        _check_fits(f"--max_length {max_length} is", max_length, model_limit)
        if max_length < specials + texts:
            raise PairtuneError(
                f"--max_length {max_length} leaves no room for text beside this model's "
                f"{specials} special tokens. Use {specials + texts} or more."
            )
        for flag, length in sides.items():
            _check_fits(f"{flag} {length} is", length, model_limit)
        return Limits(max_length, max_length_a, max_length_b, apart)

    limits = Limits(0, max_length_a, max_length_b, apart)
    if sides:
        given = " and ".join(f"{flag} {length}" for flag, length in sides.items())
        # A second text in the same sequence needs one token at the least.
        room = (max_length_a or 1) + (max_length_b or 1) if texts == 2 else max(sides.values())
        least = room + specials
        _check_fits(f"With {given}, a sequence needs {least} tokens,", least, model_limit)
        if len(sides) == (1 if pairs.text_b is None else 2):
            logger.info(f"max_length is {least}: room for {given} and {specials} special tokens.")
            return replace(limits, max_length=least)

    # The user asked for the room that a side's limit takes, so it comes on top of the ceiling.
    ceiling = int(min(model_limit or math.inf, _LONGEST + sum(sides.values())))
    counted = max(ceiling, _MOST_COUNTED)
    needed = specials + cached_number(
        pairs,
        tokenizer,
        (limits, _COVERED, _SAMPLE_ROWS, counted),
        lambda: _covering_length(pairs, tokenizer, limits, counted + 1),
    )
    length = min(ceiling, max(_SHORTEST, math.ceil(needed / _STEP) * _STEP))
    figure = f"{needed:,}" if needed <= counted else f"over {counted:,}"
    why = f"{_COVERED:.1%} of the rows fit in {figure} tokens"
    if needed > length:
        bound = "the model's limit" if length == model_limit else "the most chosen unasked"
        why = f"{bound}; to hold {_COVERED:.1%} of the rows would take {figure} tokens"
    logger.info(f"max_length is {length}: {why}. Set it with --max_length.")
    return replace(limits, max_length=length)


def _check_fits(what: str, length: int, model_limit: int | None) -> None:
    if model_limit is not None and length > model_limit:
        raise PairtuneError(
            f"{what} more than the model's limit of {model_limit} tokens, special ones included. "
            "Lower it, or choose a model that takes longer texts."
        )


def _covering_length(pairs: Pairs, tokenizer: Tokenizer, limits: Limits, enough: int) -> int:
    """The text tokens that nearly every sequence stays within; past `enough`, a lower bound.

    A side with a limit counts full.
    """
    if not len(pairs):
        return 0
    if len(pairs) > _SAMPLE_ROWS:
        # Multiples of the golden ratio spread evenly, yet fall in step with no pattern of rows.
        places = np.arange(_SAMPLE_ROWS) * (math.sqrt(5) - 1) / 2 % 1
        pairs = pairs.take(np.sort(places * len(pairs)).astype(np.int64))
    read = encoder_of(tokenizer).read
    lengths = np.hstack(
        [[list(map(len, read(side, enough))) for side in chunk] for chunk in text_chunks(pairs)]
    )
    for side, limit in zip(lengths, (limits.max_length_a, limits.max_length_b), strict=False):
        if limit is not None:
            side[:] = limit
    per_row = lengths.max(axis=0) if limits.apart else lengths.sum(axis=0)
    return int(np.quantile(per_row, _COVERED, method="higher"))
