"""Finding the label's column, by name and else by content."""

import re

from pairtune.data.labels import LabelKind
from pairtune.data.read import names as known_names
from pairtune.data.read.choice import Choice
from pairtune.data.read.names import name_key, name_words, names_aside, names_id
from pairtune.data.read.profile import is_short
from pairtune.utils.errors import PairtuneError


def label_by_name(choice: Choice, kind: LabelKind, labels_matter: bool, notes: list[str]) -> None:
    known = known_names.CLASSES + known_names.SCORES
    if kind.scale:
        known = known_names.SCORES + known_names.CLASSES
    free = [at for at in choice.free() if choice.keys[at] in known]
    found = [at for at in free if not choice.holds[at].prose or "label" in choice.keys[at]]
    # An empty column gives way to one that is filled in.
    found.sort(key=lambda at: (not choice.holds[at].values, known.index(choice.keys[at])))
    if not found:
        return
    if not labels_matter:
        choice.chosen["label"] = None if choice.holds[found[0]].nested else found[0]
        return
    choice.chosen["label"] = choice.named(choice.keys[found[0]], "--label_column")
    others = [at for at in found if choice.keys[at] != choice.keys[found[0]]]
    if others := [at for at in others if choice.holds[at].values]:
        notes.append(
            f"{choice.source}: the label is {choice.listed(found[:1])}, not "
            f"{choice.listed(others)}. To change that: --label_column"
        )


def label_by_content(choice: Choice) -> int | None:
    if choice.like and choice.like.names and choice.names:
        # A named split has new columns, such as a genre, more often than a renamed label.
        if choice.width != choice.like.width or choice.like.label is None:
            return None
        old = set(map(name_key, choice.like.names))
        free = [at for at in choice.free() if choice.keys[at] not in old]
    else:
        free = choice.free()
    found = [at for at in free if _could_be_label(choice, at)]
    hinted = [
        at for at in found if re.search("label|score|class|^is ", name_words(choice.titles[at]))
    ]
    usual = [at for at in hinted or found if _holds_usual_labels(choice, at)]
    found = usual or hinted or found
    if len(found) > 1:
        found = [at for at in found if not _counts_rows(choice, at)] or found
    if len(found) > 1:
        raise PairtuneError(
            f"{choice.source}: the label could be any of {choice.listed(found)}. Choose with "
            "--label_column, by name or by position, or pass --label_column none."
        )
    choice.guessed |= bool(found)
    return found[0] if found else None


def _counts_rows(choice: Choice, at: int) -> bool:
    numbers = choice.holds[at].numbers
    return len(numbers) > 1 and numbers == [int(numbers[0]) + n for n in range(len(numbers))]


def _could_be_label(choice: Choice, at: int) -> bool:
    holds, title = choice.holds[at], choice.titles[at]
    if not holds.values or holds.serial or names_id(title) or names_aside(title):
        return False
    if at == 0 and _counts_rows(choice, at) and (len(holds.values) > 2 or choice.names):
        return False
    if holds.numbers or holds.classes:
        return True
    few = len(holds.values) < 20 and all(map(is_short, holds.values))
    return (few and not holds.codes) or len(holds.keys) <= len(holds.values) / 5


def _holds_usual_labels(choice: Choice, at: int) -> bool:
    holds = choice.holds[at]
    if not holds.numbers:
        return holds.label_words
    small = all(abs(number) <= 10 for number in holds.numbers)
    return small or not all(number.is_integer() for number in holds.numbers)
