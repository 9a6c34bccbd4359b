"""The `NetworkScorer`: the `Scorer` for a network that reads tokens, and only so many at once."""

import copy
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pairtune.config import Scoring
from pairtune.data.pairs import Pairs
from pairtune.data.tokens.cutter import long_rows
from pairtune.data.tokens.encode import encode
from pairtune.data.tokens.sequences import Tokens
from pairtune.inference.backends import Backend, open_backend
from pairtune.inference.portable import ModelFolder, PortableBackend
from pairtune.inference.scorer import EVIDENCE, Answers, Scorer
from pairtune.inference.windows import Windows
from pairtune.inference.word_windows import WordWindows
from pairtune.models.model import Model
from pairtune.models.spec import Spec, WindowRule
from pairtune.tasks.base import Task
from pairtune.tasks.outputs import average_outputs

if TYPE_CHECKING:
    from pairtune.models.devices import Hardware

_BLOCK_ROWS, _BLOCK_LONG_ROWS = 16384, 512
_LONGEST_TRIED = 64


@dataclass(frozen=True, eq=False, repr=False)
class NetworkScorer(Scorer):
    """Tokenizes rows, reads long ones in windows, and has back ends run the network."""

    tokenizer: Any
    backends: Sequence[Backend]
    """One for each model of an ensemble."""
    folders: Sequence[ModelFolder] = ()
    """The files that each back end was opened from; none for weights that are only in memory."""
    options: Scoring = field(default_factory=Scoring)
    """The device and the precision that those files are opened with."""

    @staticmethod
    def open(models: Sequence[Model], options: Scoring) -> "NetworkScorer":
        """The mean of these saved models, which share a tokenizer and a spec."""
        first, backends = models[0], list[Backend]()
        if options.is_local:
            backends += [open_backend(model, options) for model in models]
        elif not Path(first.name).is_dir():
            _ = first.module  # This downloads the weights, which the workers are then sent.
        folders = [ModelFolder.of(model) for model in models]
        backends = backends or [PortableBackend(folder, options) for folder in folders]
        spec = first.spec.reading_long_texts(options.long_text)
        return NetworkScorer(first.name, spec, first.scoring_tokenizer, backends, folders, options)

    @staticmethod
    def frozen(name: str, spec: Spec, hardware: "Hardware") -> "NetworkScorer":
        """A base model as training for `spec` would find it, to take `features` from."""
        from pairtune.inference.torch_backend import TorchBackend  # An export runs without torch.

        model = Model(name)
        model.set_head(spec)
        backend = TorchBackend(model.network(hardware), hardware.device, spec.as_task.outputs)
        return NetworkScorer.on(model, backend)

    @staticmethod
    def on(model: Model, backend: Backend) -> "NetworkScorer":
        """The model with whatever weights this back end holds, such as training's engine."""
        return NetworkScorer(model.name, model.spec, model.tokenizer, [backend])

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model's files, and opens them on the device where it is first used."""
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        if not isinstance(self.backends[0], PortableBackend):
            state["backends"] = [PortableBackend(folder, self.options) for folder in self.folders]
        return state

    @property
    def digest(self) -> str:
        return "+".join(folder.digest for folder in self.folders)

    def score(self, pairs: Pairs) -> Answers:
        if not len(pairs):
            return Answers.plain(np.empty((0, self._task.outputs), np.float32))
        if self.spec.symmetric and pairs.text_b:
            # Both orders of a pair get one score, which their places in a batch cannot round apart.
            distinct, copies = _distinct_in_either_order(pairs)
            return self._score_in_blocks(pairs.take(distinct)).take(copies)
        return self._score_in_blocks(pairs)

    def score_tokens(self, pairs: Pairs, tokens: Tokens) -> Answers:
        """As `score`, for rows that are already tokenized."""
        rule = self.spec.rule
        if tokens.words is not None and tokens.cut and rule != "first":
            windows = WordWindows.of(pairs, self._tokenize, self.spec.max_length)
            return Answers.plain(windows.combine(self._outputs(self._tokenize(windows.pairs))))
        return self.under_rules(pairs, tokens, [rule])[rule]

    def under_rules(
        self, pairs: Pairs, tokens: Tokens, rules: Sequence[WindowRule]
    ) -> dict[WindowRule, Answers]:
        """The answers that each rule gives. The model reads each window only once."""
        by_windows = [rule for rule in rules if rule != "first"]
        long = self.long_rows(pairs, tokens) if by_windows else np.empty(0, int)
        if not len(long):
            return dict.fromkeys(rules, Answers.plain(self._outputs(tokens)))

        outputs = np.zeros((len(pairs), self._task.outputs), np.float32)
        at_once = np.setdiff1d(np.arange(len(pairs)), [] if "first" in rules else long)
        if len(at_once):
            outputs[at_once] = self._outputs(tokens.take(at_once))
        found = {rule: Answers(outputs.copy(), {EVIDENCE: [""] * len(pairs)}) for rule in rules}
        for rows in _in_blocks(long):
            block = pairs.take(rows)
            cut = [
                Windows.of(block, self.tokenizer, self.spec.but(window_rule=rule))
                for rule in by_windows
            ]
            for windows, each in zip(cut, self._read_once(cut), strict=True):
                answers = found[windows.rule]
                combined = self._average([windows.combine(own) for own in each])
                answers.outputs[rows] = combined
                evidence = windows.evidence(self._average(each), combined)
                for row, text in zip(rows, evidence, strict=True):
                    answers.remarks[EVIDENCE][row] = text
        return found

    def long_rows(self, pairs: Pairs, tokens: Tokens | None = None) -> np.ndarray:
        """The rows that do not fit."""
        tokens = self._tokenize(pairs) if tokens is None else tokens
        return long_rows(pairs, tokens, self.tokenizer, self.spec.limits)

    def features(self, pairs: Pairs) -> np.ndarray:
        """The input of the head's last layer. A long row has that of its typical window."""
        tokens = self._tokenize(pairs)
        if tokens.cut and self._reads_windows:
            windows = Windows.of(pairs, self.tokenizer, self.spec, tokens)
            tokens = self._tokenize(windows.pairs.take(windows.typical))
        return tokens.by_word(self.backends[0].features(tokens))

    def vectors(self, texts: Pairs) -> np.ndarray:
        """A long text gets the mean of its windows. Of an ensemble, the first model is used."""
        spec = self.spec.but(window_rule="mean", max_length_a=None, symmetric=False)
        backend, limits = self.backends[0], spec.limits
        tokens = encode(texts, self.tokenizer, limits)
        vectors = backend.vectors(tokens)
        if self.spec.rule != "first":
            for rows in _in_blocks(long_rows(texts, tokens, self.tokenizer, limits)):
                windows = Windows.of(texts.take(rows), self.tokenizer, spec)
                each = backend.vectors(encode(windows.pairs, self.tokenizer, limits))
                vectors[rows] = windows.combine(each)
        return vectors

    def cuts(self, pairs: Pairs) -> bool:
        return self._tokenize(pairs).cut > 0

    def remark_names(self, pairs: Pairs) -> list[str]:
        """A long row gets evidence. Only the rows with most characters are tokenized."""
        if not self._reads_windows:
            return []
        sides = filter(None, (pairs.text_a, pairs.text_b))
        sizes = np.sum([list(map(len, side)) for side in sides], axis=0)
        longest = pairs.take(np.argsort(sizes)[-_LONGEST_TRIED:])
        return [EVIDENCE] if len(self.long_rows(longest)) else []

    def truncating(self, side: str | None = None) -> Self:
        scorer = super().truncating()
        if side in (None, self.tokenizer.truncation_side):
            return scorer
        return replace(scorer, tokenizer=self._other_side_tokenizer)

    @cached_property
    def _other_side_tokenizer(self) -> Any:
        """The tokenizer, truncating at the end that training kept."""
        tokenizer = copy.copy(self.tokenizer)
        tokenizer.truncation_side = "left" if tokenizer.truncation_side == "right" else "right"
        return tokenizer

    @property
    def _reads_windows(self) -> bool:
        return self.spec.rule != "first" and self._task.unit.has_window_rule

    @cached_property
    def _task(self) -> Task:
        return self.spec.as_task

    def _tokenize(self, pairs: Pairs) -> Tokens:
        return encode(pairs, self.tokenizer, self.spec.limits)

    def _read_once(self, cut: Sequence[Windows]) -> list[list[np.ndarray]]:
        """Each back end's outputs for each of these cuttings, which have many windows in common."""
        numbers: dict[tuple[str, str | None], int] = {}
        places = [
            [numbers.setdefault(pairs.texts(at), len(numbers)) for at in range(len(pairs))]
            for pairs in (windows.pairs for windows in cut)
        ]
        seconds = [second for _, second in numbers if second is not None]
        distinct = Pairs.of([first for first, _ in numbers], seconds or None)
        each = self._each_output(self._tokenize(distinct))
        return [[outputs[own] for outputs in each] for own in places]

    def _outputs(self, tokens: Tokens) -> Any:
        return tokens.by_word(self._average(self._each_output(tokens)))

    def _each_output(self, tokens: Tokens) -> list[np.ndarray]:
        return [backend.outputs(tokens) for backend in self.backends]

    def _average(self, each: list[np.ndarray]) -> np.ndarray:
        return average_outputs(self._task, np.stack(each)) if len(each) > 1 else each[0]

    def _score_in_blocks(self, pairs: Pairs) -> Answers:
        """Tokenize and score a block at a time, so that memory does not grow with the rows."""
        rows = range(len(pairs))
        blocks = (pairs.take(rows[start : start + _BLOCK_ROWS]) for start in rows[::_BLOCK_ROWS])
        block = next(blocks)
        parts, tokens = [], self._tokenize(block)
        # The next block is tokenized while the device scores this one.
        with ThreadPoolExecutor(1) as pool:
            for later in blocks:
                ahead = pool.submit(self._tokenize, later)
                parts.append(self.score_tokens(block, tokens))
                block, tokens = later, ahead.result()
        return Answers.join([*parts, self.score_tokens(block, tokens)])


def _in_blocks(long: np.ndarray) -> Iterator[np.ndarray]:
    """These long rows, as many at a time as have their windows in memory."""
    for start in range(0, len(long), _BLOCK_LONG_ROWS):
        yield long[start : start + _BLOCK_LONG_ROWS]


def _distinct_in_either_order(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct pair, and for every row which of those it equals."""
    first_rows: dict[frozenset[str], int] = {}
    texts = map(frozenset, zip(pairs.text_a, pairs.text_b or (), strict=True))
    firsts = [first_rows.setdefault(both, row) for row, both in enumerate(texts)]
    return np.unique(firsts, return_inverse=True)
