"""Finding the two texts' columns, by name and else by content."""

import re

from pairtune.data.read import names as known_names
from pairtune.data.read.choice import Choice
from pairtune.data.read.names import name_words, names_aside, names_id
from pairtune.data.read.profile import Profile, is_short
from pairtune.utils.errors import PairtuneError

_TEXT_FLAGS = "--text_a_column and --text_b_column"


def texts_by_name(choice: Choice) -> None:
    def take(role: str, keys: list[str]) -> None:
        for key in keys if role not in choice.chosen else ():
            if (at := choice.named(key, f"--{role}_column")) is not None:
                choice.chosen[role] = at
                return

    if not choice.names:
        return
    for first, second in known_names.PAIRS:
        if first in choice.keys and second in choice.keys:
            # If a flag took one of the two, the other is the other text.
            take("text_a", [first, second])
            take("text_b", [second, first])
    usable = [at for at in choice.free() if _could_be_text(choice, at)]
    if len(_open_texts(choice)) == 2 and (twins := _twins(choice, usable)):
        choice.chosen["text_a"], choice.chosen["text_b"] = twins
    if choice.options.single_text:
        take("text_a", known_names.SINGLE)
    keys = [choice.keys[at] for at in usable if not _is_metadata(choice, at)]
    keys = [key for key in keys if keys.count(key) == 1]
    firsts = [
        key for key in [*(a for a, _ in known_names.PAIRS), *known_names.FIRST] if key in keys
    ]
    seconds = [
        key for key in [*(b for _, b in known_names.PAIRS), *known_names.SECOND] if key in keys
    ]
    firsts.sort(key=lambda key: key == "text")
    # "sentence" is the second text beside "question", but alone it says nothing of order.
    if len({*firsts, *seconds}) > 1:
        take("text_a", firsts)
        take("text_b", seconds)
    else:
        take("text_a", [key for key in firsts if key not in seconds])
        take("text_b", [key for key in seconds if key not in (*firsts, *known_names.SINGLE)])


def texts_by_content(choice: Choice) -> None:
    roles = _open_texts(choice)
    if not roles:
        return
    usable = [at for at in choice.free() if _could_be_text(choice, at)]
    if any(key in known_names.HALVES or key == "text" for key in choice.keys):
        usable = [at for at in usable if not names_aside(choice.titles[at])]
    prose = [at for at in usable if choice.holds[at].prose]
    # An answer may be "yes" or "4", once another column is known to be the label.
    answers = [at for at in choice.free() if choice.keys[at] in ("answer", "response")]
    if roles == ["text_b"] and answers and "label" in choice.chosen and not prose:
        choice.chosen["text_b"] = answers[0]
        return
    if len(prose) > len(roles):
        prose = _likeliest(choice, prose, len(roles))
    texts = [at for at in (choice.chosen.get("text_a"), *prose) if at is not None]
    plain = [at for at in texts or usable if choice.keys[at] in known_names.SINGLE]
    if "text_b" in roles and len(texts) <= 1 and len(plain) == 1 and not choice.needs_pair:
        choice.chosen |= {"text_a": plain[0], "text_b": None}
        return
    # Texts of one word are told from classes by how seldom they repeat.
    words = [at for at in usable if not (choice.holds[at].prose or _is_metadata(choice, at))]
    words = [at for at in words if not (choice.holds[at].codes and choice.width > 3)]
    words.sort(key=lambda at: _unlike_text(choice.holds[at]))
    found = sorted([*prose, *words][: len(roles)])
    labelled = "label" in choice.chosen or len(choice.free()) > len(found)
    doubtful = [choice.holds[at] for at in found if at in words]
    # Repeated words may be queries, but not if they are all that is left for a missing text.
    queries = labelled and (len(roles) == 2 or not choice.names)
    if len(found) < len(roles) or any(
        (each.classes and not queries) or (each.codes and texts) for each in doubtful
    ):
        raise _no_text(choice, roles[-1] if found else roles[0])
    choice.chosen |= dict(zip(roles, found, strict=True))
    choice.guessed = True


def _unlike_text(holds: Profile) -> tuple[bool, bool, bool]:
    return holds.codes, not any(" " in key for key in holds.keys), holds.classes


def _open_texts(choice: Choice) -> list[str]:
    return [role for role in ("text_a", "text_b") if role not in choice.chosen]


def _could_be_text(choice: Choice, at: int) -> bool:
    holds = choice.holds[at]
    unfit = holds.numbers or holds.label_words or holds.nested or names_id(choice.titles[at])
    return bool(holds.values) and not unfit


def _is_metadata(choice: Choice, at: int) -> bool:
    """A column such as "source" is a text only if it holds more than a few short values."""
    holds = choice.holds[at]
    return names_aside(choice.titles[at]) and (holds.classes or holds.codes or not holds.prose)


def _twins(choice: Choice, usable: list[int]) -> tuple[int, int] | None:
    """Two names that differ only as 1 does from 2 or a from b, like those of a pair."""
    words = {at: re.findall(r"\d+|[^\d ]+", name_words(choice.titles[at])) for at in usable}
    by_words = {tuple(parts): at for at, parts in words.items()}
    found = [
        (at, other)
        for at, parts in words.items()
        for one, two in (("1", "2"), ("a", "b"))
        if one in parts and not names_aside(choice.titles[at]) and choice.holds[at].prose
        if (other := by_words.get(tuple(two if part == one else part for part in parts)))
        is not None
    ]
    return found[0] if len(found) == 1 else None


def _likeliest(choice: Choice, prose: list[int], count: int) -> list[int]:
    """Those of the columns that are plainly more like texts than the rest."""
    kept = [at for at in prose if not names_aside(choice.titles[at])]
    if len(kept) == count:
        return kept
    long = [at for at in kept if not all(map(is_short, choice.holds[at].values))]
    if len(long) == count:
        return long
    if choice.width == 3 and all(map(is_short, choice.holds[2].values)) and count == 2:
        return [0, 1]
    raise PairtuneError(
        f"{choice.source}: {choice.listed(prose)} all hold text, and nothing says which to read. "
        f"Choose with {'--text_a_column' if choice.options.single_text else _TEXT_FLAGS}, by "
        "name or by position."
    )


def _no_text(choice: Choice, role: str) -> PairtuneError:
    fix = f"Pass {_TEXT_FLAGS}, or --single_text if each row has one text."
    if choice.width == 1:
        fix = "Pass --separator if it should have more, or --single_text if not."
    columns = choice.listed(range(choice.width))
    return PairtuneError(f"{choice.source} has no column for {role}. It has {columns}. {fix}")
