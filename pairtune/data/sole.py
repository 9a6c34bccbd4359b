"""The roles that no name settles: each gets its sole candidate, or else the user is asked."""

from pairtune.data import names
from pairtune.data.columns import TEXT_FLAGS, Columns
from pairtune.data.label_sets import says_yes
from pairtune.data.profile import is_short, mostly
from pairtune.data.schema import KEYS, TEXTS


def give_texts(columns: Columns) -> None:
    """Give the open texts the columns of text, if there are just so many."""
    roles, holds, keys = columns.open_texts(), columns.holds, columns.keys
    if not roles:
        return
    usable = [at for at in columns.candidates() if columns.could_be_text(at)]
    if any(key in names.HALVES or key == "text" for key in keys):
        usable = [at for at in usable if not names.names_bookkeeping(columns.titles[at])]
    found = _without_asides(columns, [at for at in usable if holds[at].prose], len(roles))
    texts = [*columns.roles.get("text_a", ()), *found]

    # An answer may be "yes" or "4", once another column is known to be the label.
    if roles == ["text_b"] and "label" in columns.roles and not found:
        found = [at for at in columns.candidates() if keys[at] in ("answer", "response")][:1]
    if "text_b" in roles and len(texts) <= 1 and found in ([], texts):
        single = [at for at in texts or usable if keys[at] in names.SINGLE]
        if len(single) == 1 and not (columns.known.text_b or columns.known.pair_separator):
            columns.give("text_a", single, "name")
            columns.give("text_b", [], "name")
            return

    for others in _shorter_texts(columns, usable, has_prose=bool(texts)):
        found += others if len(found) < len(roles) else []
    found.sort()
    if found == [0, 1, 2] and columns.width == 3 and holds[2].short and len(roles) == 2:
        found = [0, 1]  # The plainest table there is: two texts, and then the label.
    if len(found) == len(roles):
        for role, at in zip(roles, found, strict=True):
            columns.give(role, [at], "content")
    else:
        _ask_for_texts(columns, roles, found)


def _without_asides(columns: Columns, prose: list[int], wanted: int) -> list[int]:
    """Of too many columns of prose, those that are not notes, topics or short phrases."""
    if len(prose) <= wanted:
        return prose
    kept = [at for at in prose if not names.names_bookkeeping(columns.titles[at])]
    long = [at for at in kept if not columns.holds[at].short]
    own = [at for at in long if not names.names_topic(columns.titles[at])]
    return next((each for each in (kept, long, own) if len(each) == wanted), prose)


def _shorter_texts(columns: Columns, usable: list[int], has_prose: bool) -> list[list[int]]:
    """What stands in where there is too little prose, a kind at a time."""
    holds = columns.holds
    lists = list(filter(columns.is_text_in_parts, columns.candidates()))
    short = [at for at in usable if not (holds[at].prose or columns.is_aside(at))]
    codes = [at for at in short if holds[at].codes]
    varied = [at for at in short if at not in codes and not holds[at].classes]
    repeated = [at for at in short if at not in codes and holds[at].classes]
    phrases = [at for at in repeated if any(" " in key for key in holds[at].keys)]

    # Repeated words may be queries, but not if they are all that is left for a missing text.
    wanted = len(columns.open_texts())
    has_label = "label" in columns.roles or len(columns.free()) > wanted
    if not (has_label and (wanted == 2 or not columns.names)):
        repeated = phrases = []
    words = [at for at in repeated if at not in phrases]
    return [lists, phrases, varied, words, [] if has_prose or columns.width > 3 else codes]


def _ask_for_texts(columns: Columns, roles: list[str], found: list[int]) -> None:
    """Say that there are too many columns of text, or too few."""
    for at in found:
        columns.reasons[at] = "may be a text"
    if len(found) > len(roles):
        flags = zip(roles, map(columns.as_flag, found), strict=False)
        example = " ".join(f"--{role}_column {at}" for role, at in flags)
        columns.questions.append(
            f"{columns.source}: {columns.listed(found)} all hold text, and nothing says which to "
            f"read. Choose by name or by position, as in {example}."
        )
        return
    fix = f"Pass {TEXT_FLAGS}, or --single_text if each row has one text."
    if columns.width == 1:
        fix = "Pass --separator if it should have more, or --single_text if not."
    elif any(map(names.names_id, columns.titles)):
        fix += " If ids point to texts in other files, pass --table_a and --table_b."
    columns.questions.append(
        f"{columns.source} has no column for {roles[-1] if found else roles[0]}. It has "
        f"{columns.listed(range(columns.width))}. {fix}"
    )


def give_label(columns: Columns) -> None:
    """Give the label the one column of classes or scores, if there is one."""
    if "label" in columns.roles or not columns.request.needs_labels:
        columns.give("label", [], "content")
        return
    found = label_candidates(columns, unassigned(columns))
    if found and not any(_shows_a_label(columns, at) for at in found):
        columns.notes.append(
            f"{columns.source}: no column is named like a label. If {columns.listed(found[:1])} is "
            f"one: --label_column {columns.as_flag(found[0])}"
        )
        found = []
    if len(found) == 1 and _may_be_records(columns, found[0]):
        first, second = (columns.as_flags(columns.roles[role]) for role in TEXTS)
        columns.questions.append(
            f"{columns.source} may be a table of records, since its cells are short and no name "
            f"speaks of a pair or a label. If it holds pairs: --text_a_column {first} "
            f"--text_b_column {second} --label_column {columns.as_flag(found[0])}. To find copies "
            "among its rows, use pairtune dedupe."
        )
    if len(found) > 1:
        columns.ask_for_label(found, all(is_yes_or_no(columns, at) for at in found))
    columns.give("label", found if len(found) == 1 else [], "content")


def _may_be_records(columns: Columns, label: int) -> bool:
    """Whether texts and label may as well be fields, such as a name, a street and a state."""
    holds, title = columns.holds[label], columns.titles[label]
    is_guess = all(columns.roles.get(r) and columns.chosen_by[r] == "content" for r in TEXTS)
    is_named = any(map(str.isalpha, title))
    if not (is_guess and is_named) or columns.known.label or names.names_label(title):
        return False
    cells = [cell for at in columns.text_columns() for cell in columns.holds[at].values]
    return mostly(list(map(is_short, cells)), 0.8) and not (holds.usual_labels or holds.judgements)


def _shows_a_label(columns: Columns, at: int) -> bool:
    """Whether more speaks for a column than that its words repeat, as a genre's or a style's do.

    Beside two texts with the usual names, it takes a name or values that say so.
    """
    holds, title = columns.holds[at], columns.titles[at]
    has_usual_pair = columns.roles.get("text_b") and columns.chosen_by.get("text_a") == "name"
    if not (has_usual_pair and title) or columns.known.label:
        return True
    return holds.numeric or holds.judgements or names.names_label(title)


def unassigned(columns: Columns) -> list[int]:
    """The columns without a role, less those that the schema says are not the label."""
    known = columns.known
    # A named split has new columns, such as a genre, more often than a renamed label.
    has_names = columns.names and known.text_a and known.text_a.names
    is_other_shape = columns.width != known.width or not known.label
    if columns.request.is_other_split and has_names and is_other_shape:
        return []
    passed_over = set(map(names.name_key, known.passed_over))
    keys = {at for role in KEYS for at in columns.roles.get(role, ())}
    free = [at for at in columns.candidates() if at not in keys]
    return [at for at in free if columns.full_keys[at] not in passed_over]


def label_candidates(columns: Columns, among: list[int]) -> list[int]:
    """The columns that could be the label: those so named, else those with usual values."""
    holds = columns.holds
    found = [at for at in among if _could_be_label(columns, at)]
    found = [at for at in found if names.names_label(columns.titles[at])] or found
    found = [at for at in found if holds[at].usual_labels] or found
    return [at for at in found if not holds[at].counts_rows] or found


def likely_labels(columns: Columns, among: list[int]) -> list[int]:
    """The `label_candidates` for which more speaks than that their words repeat."""
    return [at for at in label_candidates(columns, among) if _shows_a_label(columns, at)]


def _could_be_label(columns: Columns, at: int) -> bool:
    """Whether a column holds numbers or a few repeated values, and is not named otherwise."""
    holds, title = columns.holds[at], columns.titles[at]
    if names.names_id(title) or names.names_bookkeeping(title) or not holds.values or holds.serial:
        return False
    # A topic or a language may well be what a single text is labelled with.
    is_pair = columns.roles.get("text_b") or columns.pair_separator
    is_origin = holds.splits or (holds.languages and not names.names_label(title))
    if is_pair and (names.names_trait(title) or is_origin):
        return False
    if at == 0 and holds.counts_rows and (len(holds.values) > 2 or columns.names):
        return False
    are_few_words = len(holds.values) < 20 and holds.short and not holds.codes
    repeats = len(holds.keys) <= len(holds.values) / 5
    return bool(holds.numbers or holds.classes or are_few_words or repeats)


def is_yes_or_no(columns: Columns, at: int) -> bool:
    """Whether a column has only such values as 0 and 1, and holds no ids."""
    holds = columns.holds[at]
    if names.names_id(columns.titles[at]) or not holds.values:
        return False
    return None not in map(says_yes, holds.keys)
