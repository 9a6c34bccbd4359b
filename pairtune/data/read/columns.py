"""Which columns hold the texts, the label and the query id: by flag, by name, else by content."""

from dataclasses import replace

from pairtune.data.labels import LabelKind
from pairtune.data.read.choice import Choice, Columns
from pairtune.data.read.header import Body
from pairtune.data.read.label_column import label_by_content, label_by_name
from pairtune.data.read.names import PAIRS, name_key, names_query
from pairtune.data.read.settings import Reading, Remembered
from pairtune.data.read.text_columns import texts_by_content, texts_by_name
from pairtune.utils.errors import PairtuneError


def choose_columns(
    source: str,
    body: Body,
    options: Reading,
    notes: list[str],
    like: Columns | None,
    kind: LabelKind,
    labels_matter: bool,
    remembered: Remembered | None = None,
) -> Columns:
    """`like` is the choice made for the training split."""
    if remembered and remembered.single_text:
        if options.text_b_column:
            raise PairtuneError("The model reads single texts. Leave out --text_b_column.")
        options = replace(options, single_text=True)
    choice = Choice(source, body, options, like)
    if choice.like is not None:
        _follow(choice, choice.like)
    _obey_flags(choice, labels_matter)
    choice.credit("flag")
    missed = _recall(choice, remembered) if remembered else []
    texts_by_name(choice)
    if "label" not in choice.chosen:
        label_by_name(choice, kind, labels_matter, notes)
    choice.credit("name")
    texts_by_content(choice)
    if "query" not in choice.chosen:
        choice.chosen["query"] = _query(choice)
        choice.by["query"] = "name"
    if "label" not in choice.chosen:
        choice.chosen["label"] = label_by_content(choice) if labels_matter else None
    text_a, text_b, label, query = map(choice.chosen.get, ("text_a", "text_b", "label", "query"))
    assert text_a is not None
    choice.credit("content")
    for role in missed if remembered else ():
        if (at := choice.chosen[role]) is not None and (labels_matter or role != "label"):
            assert remembered is not None
            then = getattr(remembered, role).columns[0]
            passed = choice.keys[at] in map(name_key, remembered.passed_over)
            notes.append(
                f"{'Warning: ' * passed}{source}: {role} is {choice.listed([at])}"
                f"{', which training passed over' * passed}. The model was trained on "
                f"{repr(then.name) if then.name else f'column {then.position}'}. "
                f"To change that: --{role}_column"
            )
    return Columns(
        choice.names, choice.width, text_a, text_b, label, query, choice.guessed, choice.by
    )


def _recall(choice: Choice, known: Remembered) -> list[str]:
    """Give the open roles the columns that training read. Return those that are not there."""
    roles = {
        role: then.columns[0]
        for role in ("text_a", "text_b", "label", "query")
        if (then := getattr(known, role)) and then.columns
    }
    choice.needs_pair |= "text_b" in roles
    label = roles.get("label")
    gone = label.position if label and known.width == choice.width + 1 else None
    found: dict[str, int] = {}
    placed = False
    for role, column in roles.items():
        if column.name and choice.names:
            same = [at for at, key in enumerate(choice.keys) if key == name_key(column.name)]
            same = [at for at in same if choice.titles[at] == column.name] or same
            if same:
                found[role] = next((at for at in same if at + 1 == column.position), same[0])
        elif (
            column.position
            and column.position != gone
            and (gone or known.width in (None, choice.width))
        ):
            at = column.position - 1 - bool(gone and column.position > gone)
            if at < choice.width and (
                not choice.names or getattr(known, role).by == "flag" or known.passed_over
            ):
                found[role], placed = at, True
    texts = {at for role, at in found.items() if role.startswith("text")}
    if placed and (
        any(choice.holds[at].numbers or choice.holds[at].label_words for at in texts)
        or (
            "label" in found
            and (choice.holds[found["label"]].serial or choice.holds[found["label"]].prose)
        )
    ):
        found = {}
    # Any wide file has a third column, so names that speak for themselves beat a partial match.
    usual = next((set(pair) for pair in PAIRS if set(pair) <= set(choice.keys)), None)
    partial = placed or len(texts) < sum(role.startswith("text") for role in roles)
    if usual and partial and not {choice.keys[at] for at in texts} <= usual:
        found = {role: at for role, at in found.items() if not (placed or at in texts)}
    for role, at in found.items():
        if role not in choice.chosen and (role == "query" or at in choice.free()):
            choice.chosen[role], choice.by[role] = at, getattr(known, role).by
    return [role for role in roles if role not in choice.chosen]


def _follow(choice: Choice, like: Columns) -> None:
    """Read this split as the training split was read, where their columns correspond."""
    roles = {role: at for role, at in like.roles().items() if at is not None}
    if like.text_b is None:
        choice.chosen["text_b"] = None
    if choice.names and like.names and choice.names != like.names:
        for role, at in roles.items():
            key = name_key(like.names[at])
            if key and choice.keys.count(key) == 1:
                choice.chosen[role] = choice.keys.index(key)
        return
    if choice.names and not like.names:
        return
    if choice.width == like.width - 1 and (gone := roles.pop("label", None)) is not None:
        roles = {role: at - (at > gone) for role, at in roles.items()}
    elif choice.width != like.width:
        return
    if not choice.names:
        texts = [choice.holds[at] for role, at in roles.items() if role.startswith("text")]
        label = choice.holds[roles["label"]] if "label" in roles else None
        if any(each.numbers or each.label_words for each in texts):
            return
        if label and (label.serial or label.prose):
            return
    choice.chosen |= {"label": None, **roles}
    choice.guessed = like.guessed


def _obey_flags(choice: Choice, labels_matter: bool) -> None:
    options = choice.options
    if options.single_text and options.text_b_column:
        raise PairtuneError("--single_text and --text_b_column contradict each other.")
    if options.single_text:
        choice.chosen["text_b"] = None
    for role in ("text_a", "text_b", "label", "query"):
        flag, wanted = f"--{role}_column", getattr(options, f"{role}_column")
        if wanted is None or role in choice.chosen:
            continue
        at = _find(choice, wanted, flag)
        # A test split, or a file to predict, need not have the labels.
        spared = role == "label" and (choice.like or not labels_matter)
        if at is None and not spared and (role, wanted.casefold()) != ("label", "none"):
            raise PairtuneError(
                f"{choice.source} has no column {wanted!r}, which {flag} asks for. It has "
                f"{choice.listed(range(choice.width))}. Give a name, or a position counted from 1."
            )
        twin = next((r for r, k in choice.chosen.items() if k == at and at is not None), None)
        if twin and role != "query":
            if not spared:
                raise PairtuneError(
                    f"{choice.source}: --{twin}_column and {flag} are the same column, "
                    f"{wanted!r}. Give each its own."
                )
            at = None
        choice.chosen[role] = at


def _find(choice: Choice, wanted: str, flag: str) -> int | None:
    if choice.titles.count(wanted) == 1 and wanted:
        return choice.titles.index(wanted)
    if wanted.isdecimal():
        return int(wanted) - 1 if 1 <= int(wanted) <= choice.width else None
    return choice.named(name_key(wanted), flag) if name_key(wanted) else None


def _query(choice: Choice) -> int | None:
    text_a = choice.chosen["text_a"]
    assert text_a is not None
    for at in choice.free():
        ids, texts = choice.holds[at], choice.holds[text_a]
        # Ids that never repeat while the queries do are the rows' ids.
        per_row = len(ids.keys) == len(ids.values) and len(texts.keys) < len(ids.keys) / 2
        if names_query(choice.titles[at]) and not (per_row or ids.nested):
            return at
    return None
