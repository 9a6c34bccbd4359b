"""The roles that need no guess: those that flags name, and those that a schema records."""

from pairtune.data import names
from pairtune.data.columns import Columns
from pairtune.data.names import name_key
from pairtune.data.schema import KEYS, ROLES, TEXTS, Column, Role
from pairtune.data.table import shown
from pairtune.utils.errors import PairtuneError


def settle_known_roles(columns: Columns) -> None:
    """Apply the flags and the schema. Flags come first, unless they already went into it."""
    if columns.request.is_other_split:
        _Recall(columns).apply()
        _obey_flags(columns)
    else:
        _obey_flags(columns)
        _Recall(columns).apply()


def known_pair(columns: Columns) -> tuple[str, str] | None:
    """The best pair of names, such as sentence1 and sentence2, that the table has."""
    keys = set(columns.keys)
    return next((pair for pair in names.PAIRS if keys.issuperset(pair)), None)


def _obey_flags(columns: Columns) -> None:
    """Give each role the columns that its flag names."""
    options, request = columns.options, columns.request
    if options.single_text and (options.text_b_column or columns.pair_separator):
        single = "--single_text" if request.options.single_text else "A model of single texts"
        raise PairtuneError(f"{single} and a flag for a second text contradict each other.")
    if columns.pair_separator and options.text_b_column:
        raise PairtuneError("--pair_separator and --text_b_column contradict each other.")
    if options.single_text or columns.pair_separator:
        columns.give("text_b", [], "flag")
    for role in ROLES:
        wanted = getattr(options, f"{role}_column")
        groups_by_text = role == "group" and wanted in TEXTS
        if wanted is not None and role not in columns.roles and not groups_by_text:
            columns.give(role, _flagged_columns(columns, role, wanted), "flag")
    if options.id_column:
        # The flag may be meant for another table, so the ledger is the one to refuse it.
        own = [at for at in columns.find(options.id_column, "--id_column") if at in columns.free()]
        columns.give("id", own, "flag")


def _flagged_columns(columns: Columns, role: str, wanted: str) -> list[int]:
    """The columns that a role's flag names, or an error."""
    flag, request = f"--{role}_column", columns.request
    found = columns.find(wanted, flag)
    # A test split, or a file to predict, need not have the labels.
    is_optional = request.is_other_split or (role == "label" and not request.needs_labels)
    may_be_empty = role not in TEXTS and (is_optional or wanted.casefold() == "none")
    if not found and not may_be_empty:
        raise columns.no_such_column(wanted, flag)
    for other, taken in columns.roles.items():
        if found and taken == found and role not in KEYS and other not in KEYS:
            if may_be_empty:
                return []
            raise PairtuneError(
                f"{columns.source}: --{other}_column and {flag} are the same column, {wanted!r}. "
                "Give each its own."
            )
    return found


class _Recall:
    """Gives the open roles the columns that the schema records, where this table has them."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.schema = columns, columns.known
        self.roles = self.schema.roles()
        self.is_replay = columns.request.schema_of == "run"
        if not self.is_replay:
            self.roles.pop("split", None)
        self.went_by_position = False
        # A table that is one column narrower has lost its labels.
        self.lost_position = None
        label = self.schema.label
        if label and label.columns and self.schema.width == columns.width + 1:
            self.lost_position = label.columns[0].position

    def apply(self) -> None:
        """Give the roles. A replay also closes those that the run left empty."""
        columns = self.columns
        found = self._find_roles()
        if not self.is_replay:
            found = self._believable(found)
        for role, places in found.items():
            if role in KEYS or len(places) > 1 or places[0] in columns.free():
                columns.give(role, places, self.roles[role].by)
        if self.schema.pair_separator and "text_a" in found and "text_b" not in columns.roles:
            columns.pair_separator = columns.pair_separator or self.schema.pair_separator
            columns.give("text_b", [], "flag")
        if columns.request.is_other_split and self.went_by_position and found and not columns.names:
            columns.give("label", [], "name")
        if self.is_replay and self.schema.width:
            for role in ("label", *KEYS):
                if role not in self.roles:
                    columns.give(role, [], "name")

    def _find_roles(self) -> dict[str, list[int]]:
        """The roles for which the table has every column."""
        found = {}
        for name, role in self.roles.items():
            places = [self._place(column, role) for column in role.columns]
            if places and None not in places and not role.key:
                found[name] = [at for at in places if at is not None]
        return found

    def _place(self, column: Column, role: Role) -> int | None:
        """Where a recorded column is in this table: by name if both have names."""
        columns = self.columns
        if column.name and columns.names:
            key = name_key(column.name)
            same = [at for at, title in enumerate(columns.titles) if title == column.name]
            same = same or [at for at, each in enumerate(columns.full_keys) if key and each == key]
            return next((at for at in same if at + 1 == column.position), min(same, default=None))

        fits = self.lost_position or self.schema.width in (None, columns.width)
        if not fits or not column.position or column.position == self.lost_position:
            return None
        has_new_header = columns.names and not set(self.schema.passed_over) & set(columns.titles)
        if has_new_header and role.by != "flag" and any(map(names.is_known, columns.titles)):
            return None
        self.went_by_position = True
        at = column.position - 1
        if self.lost_position and self.lost_position < column.position:
            at -= 1
        return at if at < columns.width else None

    def _believable(self, found: dict[str, list[int]]) -> dict[str, list[int]]:
        """What was found, less what the table's content or its own names speak against."""
        columns, holds = self.columns, self.columns.holds
        texts = [found[role] for role in TEXTS if role in found]
        if self.went_by_position:
            # Any wide table has a third column, so positions must prove themselves.
            for text in texts:
                if all(holds[at].numeric or holds[at].label_words for at in text):
                    return {}
            if any(holds[at].serial or holds[at].prose for at in found.get("label", ())):
                return {}
        usual = known_pair(columns)
        if not usual or all(columns.keys[at] in usual for text in texts for at in text):
            return found
        if self.went_by_position:
            return {}
        if len(texts) < len(self.roles.keys() & TEXTS):
            return {role: places for role, places in found.items() if role not in TEXTS}
        return found


def note_changed_role(columns: Columns, role: str) -> None:
    """Say that a role, whose recorded columns the table lacks, has gone to others."""
    now, request = columns.roles[role], columns.request
    if not now or (role == "label" and not request.needs_labels):
        return
    recorded = getattr(columns.known, role).columns
    then = " + ".join(shown(c.name) if c.name else f"column {c.position}" for c in recorded)
    change = f"{columns.source}: {role} is {columns.listed(now, ' + ')}"
    advice = f"The model is trained on {then}. To change that: --{role}_column"
    passed_over = set(map(name_key, columns.known.passed_over))
    if any(columns.full_keys[at] in passed_over for at in now):
        columns.warnings.append(f"{change}, which training passed over. {advice}")
    elif not request.is_other_split:
        columns.notes.append(f"{change}. {advice}")
