"""The roles that need no guess: those that flags name, and those that a schema records."""

import shlex
from collections.abc import Collection

from pairtune.data import names
from pairtune.data.columns import Columns
from pairtune.data.names import name_key
from pairtune.data.schema import KEYS, ROLES, TEXTS, Column, Role
from pairtune.data.table import shown
from pairtune.utils.errors import PairtuneError


def give_told_roles(columns: Columns) -> None:
    """Apply the flags and the schema. Flags come first, unless they already went into it."""
    if columns.request.is_other_split:
        _Recall(columns).apply()
        _obey_flags(columns)
    else:
        _obey_flags(columns)
        _Recall(columns).apply()
    if (context := columns.known.context) and "context" not in columns.roles:
        lost = [name for name in context.titles if not columns.named(name)]
        wanted = ",".join("NAME" if name in lost else name for name in context.titles)
        raise columns.lacks(lost or context.titles, [f"--context_column {shlex.quote(wanted)}"])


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
    is_optional = is_optional and role != "context"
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
        self.lost_positions = self._lost_positions()

    def _lost_positions(self) -> list[int]:
        """A table that is just so much narrower has lost its weights, or also its labels."""
        lost: list[int] = []
        for role in filter(None, (self.schema.weight, self.schema.label)):
            lost += [column.position for column in role.columns if column.position]
            if self.schema.width == self.columns.width + len(lost):
                return lost
        return []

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
            same = columns.named(column.name)
            return next((at for at in same if at + 1 == column.position), min(same, default=None))

        fits = self.lost_positions or self.schema.width in (None, columns.width)
        if not fits or not column.position or column.position in self.lost_positions:
            return None
        has_new_header = columns.names and not set(self.schema.passed_over) & set(columns.titles)
        if has_new_header and role.by != "flag" and any(map(names.is_known, columns.titles)):
            return None
        self.went_by_position = True
        at = column.position - 1 - sum(lost < column.position for lost in self.lost_positions)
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
            usual = columns.usual_pair()
            if usual and not all(columns.keys[at] in usual for text in texts for at in text):
                return {}
        return found


def require_trained_texts(columns: Columns, looked_up: Collection[str]) -> None:
    """Refuse a table that lacks a field which was trained on, unless it has whole texts instead.

    `looked_up` are the texts that come from other tables, which check their own fields.
    """
    options = columns.request.options
    stored = {
        role: columns.known.roles()[role]
        for role in TEXTS
        if role in columns.known.roles() and role not in looked_up
        if not getattr(options, f"{role}_column")
        if role == "text_a" or not (options.single_text or options.pair_separator)
    }
    lacking = {role: each for role, each in stored.items() if not _has_all(columns, role, each)}
    fields = [name for each in stored.values() if not each.key for name in each.names]
    has_some = any(map(columns.named, fields))

    missing, flags = [], []
    for role, each in lacking.items():
        if len(each.columns) > 1 and (same := _same_fields(columns, role, each)):
            columns.roles[role] = same
        elif _may_stand_in(columns, role, each, has_some):
            _note_stand_in(columns, role, each)
        else:
            lost = _lost_fields(columns, role, each)
            missing += lost
            wanted = ",".join("NAME" if name in lost else name for name in each.titles)
            flags.append(f"--{role}_column {shlex.quote(wanted)}")
    if missing:
        raise columns.lacks(missing, flags)


def _fields_of(columns: Columns, role: str) -> dict[str, int]:
    """The columns that a text has now, by their names without the mark of their side."""
    now = columns.roles.get(role) or []
    fields = names.field_names([columns.titles[at] for at in now]) if now else []
    return dict(zip(map(name_key, fields), now, strict=True))


def _stored_fields(stored: Role) -> dict[str, str]:
    """For each column of a stored text, its name without the mark of its side."""
    fields = map(name_key, names.field_names(list(stored.titles)))
    return dict(zip(stored.titles, fields, strict=True))


def _lost_fields(columns: Columns, role: str, stored: Role) -> list[str]:
    """The stored columns that the table has under no name."""
    now, fields = _fields_of(columns, role), _stored_fields(stored)
    lost = [name for name in fields if not columns.named(name) and fields[name] not in now]
    return lost or list(fields)


def _has_all(columns: Columns, role: str, stored: Role) -> bool:
    """Whether the table has a stored text's columns: by name, or else by position."""
    if stored.key:
        return False
    if columns.names and len(stored.names) == len(stored.columns):
        return all(map(columns.named, stored.names))
    return len(columns.roles.get(role, ())) == len(stored.columns) or len(stored.columns) == 1


def _same_fields(columns: Columns, role: str, stored: Role) -> list[int]:
    """A record's fields under other marks of their side: name_1 for left_name. [] if one lacks."""
    now, wanted = _fields_of(columns, role), _stored_fields(stored).values()
    return [now[field] for field in wanted] if now.keys() >= {*wanted} else []


def _may_stand_in(columns: Columns, role: str, stored: Role, has_some: bool) -> bool:
    """Whether the columns that a text has now may be read in place of the stored ones.

    `has_some` says that the table has other columns that were trained on, so this is no table of
    another kind, but one in which a field is missing or renamed.
    """
    now = columns.roles.get(role)
    passed_over = set(map(name_key, columns.known.passed_over))
    if now and any(columns.full_keys[at] in passed_over for at in now):
        return False
    is_one_column = len(stored.columns) == 1
    if has_some:
        # A layout for ranking calls its candidates text_b, as no file of the user's does.
        is_made_up = stored.names == ["text_b"] and columns.known.ranking
        is_same_data = columns.request.is_other_split
        return bool(now) and is_one_column and (is_made_up or is_same_data)
    if stored.is_generic or (is_one_column and columns.request.is_other_split):
        return True
    if not now:
        return False
    has_a_field = not _fields_of(columns, role).keys().isdisjoint(_stored_fields(stored).values())
    is_whole_text = len(now) == 1 and (is_one_column or not has_a_field)
    return is_whole_text and (columns.chosen_by[role] != "content" or not columns.names)


def _note_stand_in(columns: Columns, role: str, stored: Role) -> None:
    if columns.roles.get(role) and not columns.request.is_other_split:
        then = " + ".join(map(shown, stored.titles))
        columns.notes.append(
            f"{columns.source}: {role} is {columns.listed(columns.roles[role], ' + ')}. The model "
            f"is trained on {then}. To change that: --{role}_column"
        )
