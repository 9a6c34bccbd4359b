"""The `Sitting`: one run of `pairtune label`. It keeps the file, and refits in the background."""

import json
import string
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import xxhash

from pairtune.data.words import WORD, fold
from pairtune.labelling.answer_file import LABEL, AnswerFile, Line
from pairtune.labelling.asker import Answer, Asker, Entry, Fit
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet

CLASS_KEYS = "1234567890" + "".join(sorted(set(string.ascii_lowercase) - set("suf")))
"""The keys that can stand for a class. The other three skip, undo and finish."""
_RECENT, _FEWEST_TO_STOP, _SETTLED = 20, 50, 0.02
"""More answers have stopped helping once the last 20 have changed under 2% of the result."""
_MOST_CHARACTERS = 20_000


class Conflict(PairtuneError):
    """An answer that would overwrite or contradict another."""


class Sitting:
    """What the page shows and changes. Any thread may call it."""

    def __init__(self, asker: Asker, file: AnswerFile) -> None:
        self._asker, self._file = asker, file
        self._lock, self._changed = threading.RLock(), threading.Event()
        self._skipped: set[str] = set()
        self._fit: Fit | None = None
        self._earlier: dict[int, np.ndarray] = {}
        """The decisions after each of the last numbers of answers."""
        self._failure, self._is_over = "", False
        self._read: tuple[list[Line], list[Entry]] = ([], [])
        """The file's lines when it was last read, and what they say."""
        job = json.dumps([str(file.path.resolve()), asker.subject, asker.classes])
        self.job = xxhash.xxh3_64_hexdigest(job.encode())
        """Differs between sittings whose data, classes or file differ."""
        asker.check(self._answers()[0])

    @contextmanager
    def refitting(self) -> Iterator[None]:
        """Inside, a thread learns from the answers whenever they change."""
        thread = threading.Thread(target=self._refit_until_over, daemon=True)
        self._changed.set()
        thread.start()
        try:
            yield
        finally:
            self._is_over = True
            self._changed.set()
            thread.join()

    def answer(self, key: str, label: str) -> None:
        """Store an answer. One that is there already is never replaced."""
        if label not in self._asker.classes:
            raise LookupError(label)
        row = dict(zip(self._asker.columns, self._asker.row(key), strict=True))
        with self._lock:
            answers, places = self._answers()
            if key in answers:  # Even if it is the same, or this tab's undo would delete it.
                earlier = self._asker.classes[answers[key].label]
                raise Conflict(f"That one has the answer “{earlier}” already, which is kept.")
            try:
                self._asker.check(answers | {key: Answer(label, "This answer")})
            except PairtuneError as error:
                self._asker.check(answers)  # A contradiction in the file is not this answer's.
                self._skipped.add(key)
                raise Conflict(f"Not saved. {error}") from None
            rows = [entry.cells for entry in self._entries()]
            if key in places:  # It was in the file with no label.
                rows[places[key]] = rows[places[key]] | {LABEL: label}
            else:
                rows.append(row | {LABEL: label})
            self._file.write(rows)

    def skip(self, key: str) -> None:
        """Ask no more about this one in this sitting."""
        self._asker.row(key)
        self._skipped.add(key)

    def undo(self, key: str, label: str | None) -> None:
        """Take back a skip, or an answer if the file still has it."""
        self._asker.row(key)
        with self._lock:
            self._skipped.discard(key)
            answers, places = self._answers()
            if label is None or key not in answers:
                return
            if answers[key].label != label:
                raise Conflict("That answer has been changed since, so it is kept.")
            rows = [entry.cells for entry in self._entries()]
            own = set(self._asker.columns)
            if any(cell for name, cell in rows[places[key]].items() if name not in own):
                rows[places[key]] = rows[places[key]] | {LABEL: ""}  # The user's notes stay.
            else:
                del rows[places[key]]
            self._file.write(rows)

    def state(self, wanted: str | None = None) -> dict[str, Any]:
        """All that the page shows. The question is the `wanted` one, if that is still open."""
        asker = self._asker
        with self._lock:
            answers, fit = self._answers()[0], self._fit
            trend, is_settled = self._trend(len(answers))
        queue = [*filter(None, [wanted]), *(fit.queue if fit else ())]
        key = next((key for key in queue if key not in answers and key not in self._skipped), None)
        counts = Counter(answer.label for answer in answers.values())
        shortcuts = _shortcuts(list(asker.classes.values()))
        return {
            "job": self.job,
            "title": asker.title,
            "file": str(self._file.path),
            "sides": asker.sides,
            "classes": [
                {"label": label, "name": name, "key": shortcut, "count": counts[label]}
                for (label, name), shortcut in zip(asker.classes.items(), shortcuts, strict=True)
            ],
            "skipped": len(self._skipped),
            "question": key and self._question(key),
            "ready": fit is not None,
            "result": self._failure or (fit.summary if fit else ""),
            "trend": trend,
            "settled": is_settled,
            "next": asker.next_commands(str(self._file.path)),
        }

    def _answers(self) -> tuple[dict[str, Answer], dict[str, int]]:
        """The answers in the file, and the place among its rows of each key that it has."""
        answers: dict[str, Answer] = {}
        places: dict[str, int] = {}
        entries = self._entries()
        for at, (line, (key, label, _)) in enumerate(zip(self._read[0], entries, strict=True)):
            if key is None:
                continue
            if key in answers and label not in (None, answers[key].label):
                raise PairtuneError(
                    f"{line.where} gives another answer than {answers[key].where} to the same "
                    "question. Remove one of them."
                )
            if label is not None:
                answers[key], places[key] = Answer(label, line.where), at
            places.setdefault(key, at)
        return answers, places

    def _entries(self) -> list[Entry]:
        """What the file's lines say now. Any change to it, ours or the user's, is learnt from."""
        lines = self._file.lines()
        if lines is not self._read[0]:
            self._read = lines, self._asker.read(lines)
            self._changed.set()
        return self._read[1]

    def _question(self, key: str) -> dict[str, Any]:
        fields = self._asker.fields(key)
        return {"key": key, "fields": [[name, _marked(texts)] for name, texts in fields]}

    def _refit_until_over(self) -> None:
        while self._changed.wait() and not self._is_over:
            self._changed.clear()
            try:
                with self._lock:
                    answers = self._answers()[0]
                with quiet():
                    fit = self._asker.fit(answers)
            except Exception as error:  # Answers can still be given, and are saved.
                self._failure = f"It could not learn from the answers: {error}"
                logger.warning(self._failure)
                continue
            with self._lock:
                self._fit, self._failure = fit, ""
                kept = range(len(answers) - 2 * _RECENT, len(answers))
                self._earlier = {n: each for n, each in self._earlier.items() if n in kept}
                self._earlier[len(answers)] = fit.decisions
            if fit.is_partial:
                self._changed.set()

    def _trend(self, answered: int) -> tuple[str, bool]:
        """How much the last answers have changed the result, and whether that is little."""
        usable = [n for n, each in self._earlier.items() if n < answered and len(each)]
        if self._fit is None or not usable or not len(self._fit.decisions):
            return "", False
        then = max((n for n in usable if n <= answered - _RECENT), default=min(usable))
        shared = min(len(self._earlier[then]), len(self._fit.decisions))
        changed = int((self._earlier[then][:shared] != self._fit.decisions[:shared]).sum())
        size, recent = min(shared, self._fit.size), answered - then
        last = "Your last answer" if recent == 1 else f"Your last {recent} answers"
        # An answer that corrects its own pair teaches nothing about the others.
        is_settled = changed <= max(_SETTLED * size, recent / 4) and recent >= _RECENT
        text = f"{last} changed {changed:,} of {size:,} {self._asker.unit}."
        return text, is_settled and answered >= _FEWEST_TO_STOP


def _shortcuts(names: list[str]) -> Sequence[str]:
    """A key for each class: its first letter, if those are all free, and otherwise a number."""
    initials = [name[0].lower() for name in names]
    are_free = len(set(initials)) == len(names) and set(initials) <= set(CLASS_KEYS)
    return initials if are_free else CLASS_KEYS[: len(names)]


def _marked(texts: Sequence[str]) -> list[list[tuple[str, bool]]]:
    """Each text in pieces, of which the words that the other text lacks are marked."""
    cut = [text[:_MOST_CHARACTERS] for text in texts]
    pieces = [[piece for piece in WORD.split(text) if piece] for text in cut]
    words = [{fold(piece) for piece in each} for each in pieces]
    marked = [
        [(piece, bool(other and WORD.match(piece) and fold(piece) not in other)) for piece in each]
        for each, other in zip(pieces, words[::-1], strict=True)
    ]
    for text, each in zip(texts, marked, strict=True):
        if len(text) > _MOST_CHARACTERS:
            each.append((f"… [and {len(text) - _MOST_CHARACTERS:,} more characters]", False))
    return marked
