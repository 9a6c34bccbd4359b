"""Which columns hold the texts and the label: by flag, as in training, by name, else by content."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from pairtune.data.labels import GUESSED, LabelKind
from pairtune.data.read import names as known
from pairtune.data.read.header import Body
from pairtune.data.read.names import name_key, name_words, names_aside, names_id, side_of
from pairtune.data.read.profile import is_short, profiles
from pairtune.data.read.settings import Column, Reading, Remembered, Role
from pairtune.data.read.table import shown
from pairtune.utils.errors import PairtuneError

TEXTS = ("text_a", "text_b")
_KEYS = ("query", "group", "split")
"""Roles that may share a column with another, and that a file to be scored may lack."""
_TEXT_FLAGS = "--text_a_column and --text_b_column"


@dataclass(frozen=True)
class Aim:
    """All that steers the choice, beside the table itself."""

    options: Reading
    kind: LabelKind = GUESSED
    memory: Remembered | None = None
    sibling: bool = False
    """Whether `memory` is of this data's own training split, where the flags were applied."""
    labels_matter: bool = True
    released: bool = False


class Columns:
    """The roles of a table's columns, as positions counted from 0. [] is a role left empty."""

    def __init__(self, source: str, body: Body, aim: Aim) -> None:
        self.source, self.aim, self.names, self.width = source, aim, body.names, body.width
        self.memory = aim.memory or Remembered()
        single = aim.options.single_text or self.memory.single_text
        self.options = replace(aim.options, single_text=single)
        self.separator = self.options.pair_separator
        self.titles = body.names or [""] * body.width
        self.full_keys = [name_key(title) for title in self.titles]
        self.keys = body.keys or self.full_keys
        rows = [cells for _, cells in body.sample]
        self.holds = profiles([row for row in rows if len(row) == body.width] or rows, body.width)
        self.roles: dict[str, list[int]] = {}
        self.by: dict[str, str] = {}
        self.notes: list[str] = []

    def choose(self) -> "Columns":
        """Give every role that is still open its columns."""
        steps = [self._obey_flags, self._recall]
        for step in steps[::-1] if self.aim.sibling else steps:
            step()
        missed = [r for r in (*TEXTS, "label") if getattr(self.memory, r) and r not in self.roles]
        self._texts_by_name()
        self._label_by_name()
        self._texts_by_content()
        self._keys_by_name()
        self._label_by_content()
        for role in missed:
            self._say_changed(role)
        return self

    def at(self, role: str) -> int | None:
        return next(iter(self.roles.get(role, ())), None)

    def give(self, role: str, columns: Iterable[int | None], by: str) -> None:
        if role not in self.roles:
            self.roles[role], self.by[role] = [at for at in columns if at is not None], by

    def free(self) -> list[int]:
        taken = {at for role in (*TEXTS, "label", "split") for at in self.roles.get(role, ())}
        return [at for at in range(self.width) if at not in taken]

    def holds_nested(self) -> bool:
        return any(self.holds[at].nested for columns in self.roles.values() for at in columns)

    @property
    def guessed(self) -> bool:
        return any(self.by[role] == "content" for role in self.roles if self.roles[role])

    def listed(self, columns: list[int] | range, joint: str = ", ") -> str:
        def title(at: int) -> str:
            name = self.titles[at]
            return shown(name) if name and self.titles.count(name) == 1 else f"column {at + 1}"

        more = f" and {len(columns) - 12:,} more" if len(columns) > 12 else ""
        return joint.join(map(title, columns[:12])) + more

    def describe(self) -> str:
        found = [role for role in (*TEXTS, "label", "query", "group") if self.roles.get(role)]
        text = ", ".join(f"{role} = {self.listed(self.roles[role], ' + ')}" for role in found)
        if "text_b" not in found:
            text += " (both texts in one cell)" if self.separator else " (single texts)"
        text += "" if "label" in found else ", no label column"
        flags = "--text_a_column, --text_b_column, --label_column"
        return text + f". Chosen by content; to change: {flags}" * self.guessed

    def remember(self) -> Remembered:
        # The numbers that pandas gives to nameless columns say nothing of what they hold.
        numbered = self.titles == [str(at) for at in range(self.width)]
        names = [None if numbered else title or None for title in self.titles]
        roles = {
            role: Role(
                columns=tuple(Column(name=names[at], position=at + 1) for at in columns),
                by=self.by[role],
            )
            for role, columns in self.roles.items()
            if columns and role != "split"
        }
        return Remembered(
            width=self.width,
            passed_over=tuple(filter(None, map(names.__getitem__, self.free())))[:100],
            single_text="text_b" not in roles and not self.separator,
            pair_separator=self.separator,
        ).model_copy(update=roles)

    def spare_texts(self) -> list[int]:
        return [at for at in self.free() if self._could_be_text(at) and self.holds[at].prose]

    def unused(self) -> list[str]:
        """Notes on what the table holds that the chosen columns leave out."""
        notes = []
        spare = [at for at in self.free() if at not in (self.at("query"), self.at("group"))]
        if texts := [at for at in self.spare_texts() if at in spare]:
            notes.append(
                f"Text that is not used: {self.listed(texts)}. To use it: --text_a_column or "
                "--text_b_column, with commas between columns to be joined"
            )
        words = [at for at in spare if not self.holds[at].numeric and at not in texts]
        splits = [at for at in spare if self.keys[at] == "split"]
        splits = splits or [at for at in words if self.holds[at].splits]
        if splits and len(self.holds[splits[0]].keys) > 1 and not self.options.split_column:
            notes.append(
                f"{self.listed(splits[:1])} is not used to split the rows. If it says train, dev "
                "or test: --split_column"
            )
        if not (self.roles["text_b"] or self.separator or self.options.single_text):
            cells = self.holds[self.roles["text_a"][0]].cells
            for mark, flag in (
                ("\n", "newline"),
                ("\t", "tab"),
                ("[SEP]", "'[SEP]'"),
                ("||", "'||'"),
            ):
                if sum(str(cell).strip().count(mark) == 1 for cell in cells) >= 0.9 * len(cells):
                    notes.append(
                        f"Each text has two parts. If they are a pair: --pair_separator {flag}"
                    )
        return notes

    def find(self, wanted: str, flag: str) -> list[int]:
        """The columns that a flag names; none if one of them is missing."""

        def one(name: str) -> int | None:
            if name and self.titles.count(name) == 1:
                return self.titles.index(name)
            if name.isdecimal():
                return int(name) - 1 if 1 <= int(name) <= self.width else None
            same = [at for at, key in enumerate(self.full_keys) if key and key == name_key(name)]
            return self._only([at for at in same if at in self.free()] or same, flag)

        parts = [one(part.strip()) for part in wanted.split(",")] if "text" in flag else [None]
        parts = [one(wanted)] if wanted in self.titles or None in parts else parts
        return [] if None in parts else [at for at in parts if at is not None]

    def _only(self, found: list[int], flag: str) -> int | None:
        """Columns of the same name must agree."""
        if any(self.holds[at].values != self.holds[found[0]].values for at in found[1:]):
            raise PairtuneError(
                f"{self.source} has {len(found)} columns named {shown(self.titles[found[0]])}, "
                f"which differ. Choose by position, such as {flag} {found[0] + 1} or "
                f"{found[1] + 1}."
            )
        return found[0] if found else None

    def _take(self, role: str, keys: Iterable[str]) -> None:
        """Give an open role the first free column that has one of these names."""
        for key in keys if role not in self.roles else ():
            if found := [at for at in self.free() if self.keys[at] == key]:
                self.give(role, [self._only(found, f"--{role}_column")], "name")
                return

    def _obey_flags(self) -> None:
        options = self.options
        if options.single_text and (options.text_b_column or self.separator):
            single = "--single_text" if self.aim.options.single_text else "A model of single texts"
            raise PairtuneError(f"{single} and a flag for a second text contradict each other.")
        if self.separator and options.text_b_column:
            raise PairtuneError("--pair_separator and --text_b_column contradict each other.")
        if options.single_text or self.separator:
            self.give("text_b", [], "flag")
        for role in (*TEXTS, "label", *_KEYS):
            flag, wanted = f"--{role}_column", getattr(options, f"{role}_column")
            if wanted is None or role in self.roles or (role == "group" and wanted in TEXTS):
                continue
            found = self.find(wanted, flag)
            # A test split, or a file to predict, need not have the labels.
            lenient = self.aim.sibling or (role == "label" and not self.aim.labels_matter)
            spared = role not in TEXTS and (lenient or wanted.casefold() == "none")
            if not found and not spared:
                raise PairtuneError(
                    f"{self.source} has no column {wanted!r}, which {flag} asks for. It has "
                    f"{self.listed(range(self.width))}. Give a name, or a position counted from 1."
                )
            twin = next((r for r, taken in self.roles.items() if found and taken == found), None)
            if twin and role not in _KEYS and twin not in _KEYS:
                if not spared:
                    raise PairtuneError(
                        f"{self.source}: --{twin}_column and {flag} are the same column, "
                        f"{wanted!r}. Give each its own."
                    )
                found = []
            self.give(role, found, "flag")

    def _recall(self) -> None:
        """Give the open roles the columns that training read, where this table has them."""
        memory = self.memory
        roles: dict[str, Role] = {r: then for r, then in memory if isinstance(then, Role)}
        label = memory.label.columns[0].position if memory.label and memory.label.columns else None
        # A table that is one column narrower has lost its labels.
        gone = label if label and memory.width == self.width + 1 else 0
        placed = False

        def place(column: Column, by: str) -> int | None:
            nonlocal placed
            if column.name and self.names:
                key = name_key(column.name)
                same = [at for at, title in enumerate(self.titles) if title == column.name]
                same = same or [at for at, each in enumerate(self.full_keys) if key and each == key]
                return next(
                    (at for at in same if at + 1 == column.position), min(same, default=None)
                )
            fits = gone or memory.width in (None, self.width)
            named_since = self.names and by != "flag" and not {*memory.passed_over} & {*self.titles}
            if not column.position or column.position == gone or not fits:
                return None
            if named_since and any(map(known.is_known, self.titles)):
                return None
            placed = True
            at = column.position - 1 - (0 < gone < column.position)
            return at if at < self.width else None

        found: dict[str, list[int]] = {}
        for role, then in roles.items():
            places = [place(column, then.by) for column in then.columns]
            if places and None not in places and not then.key:
                found[role] = [at for at in places if at is not None]
        texts = [found[role] for role in TEXTS if role in found]
        # Any wide table has a third column, so positions must prove themselves.
        if placed and (
            any(
                all(self.holds[at].numeric or self.holds[at].label_words for at in t) for t in texts
            )
            or any(self.holds[at].serial or self.holds[at].prose for at in found.get("label", ()))
        ):
            return
        usual = self._known_pair()
        doubtful = placed or len(texts) < len(roles.keys() & TEXTS)
        if usual and doubtful and not {self.keys[at] for t in texts for at in t} <= {*usual}:
            found = {} if placed else {r: found[r] for r in found if r not in TEXTS}
        for role, columns in found.items():
            if role in _KEYS or len(columns) > 1 or columns[0] in self.free():
                self.give(role, columns, roles[role].by)
        if memory.pair_separator and "text_a" in found and "text_b" not in self.roles:
            self.separator = self.separator or memory.pair_separator
            self.give("text_b", [], "flag")
        if self.aim.sibling and placed and found and not self.names:
            self.give("label", [], "name")

    def _say_changed(self, role: str) -> None:
        then: Role = getattr(self.memory, role)
        now = self.roles[role]
        passed = {self.full_keys[at] for at in now} & set(map(name_key, self.memory.passed_over))
        if now and (passed or not self.aim.sibling) and (role in TEXTS or self.aim.labels_matter):
            were = (shown(c.name) if c.name else f"column {c.position}" for c in then.columns)
            self.notes.append(
                f"{'Warning: ' * bool(passed)}{self.source}: {role} is {self.listed(now, ' + ')}"
                f"{', which training passed over' * bool(passed)}. The model is trained on "
                f"{' + '.join(were)}. To change that: --{role}_column"
            )

    def _known_pair(self) -> tuple[str, str] | None:
        keys = set(self.keys)
        return next((pair for pair in known.PAIRS if keys.issuperset(pair)), None)

    def _open_texts(self) -> list[str]:
        return [role for role in TEXTS if role not in self.roles]

    def _could_be_text(self, at: int) -> bool:
        holds = self.holds[at]
        unfit = holds.numeric or holds.label_words or holds.nested or names_id(self.titles[at])
        return not unfit and bool(holds.values)

    def _is_metadata(self, at: int) -> bool:
        """A column such as "source" is a text only if it holds more than a few short values."""
        return names_aside(self.titles[at]) and not self.holds[at].prose

    def _texts_by_name(self) -> None:
        if not self.names:
            return
        usual = self._known_pair()
        if len(self._open_texts()) == 2 and (twins := self._twins(usual)):
            for role, columns in zip(TEXTS, zip(*twins, strict=True), strict=True):
                self.give(role, columns, "name")
        if usual:
            # If a flag took one of the two, the other is the other text.
            self._take("text_a", usual)
            self._take("text_b", usual[::-1])
        if self.roles.get("text_b") == []:
            self._take("text_a", known.SINGLE)
        if not self._open_texts():
            return
        usable = [at for at in self.free() if self._could_be_text(at) and not self._is_metadata(at)]
        keys = [self.keys[at] for at in usable]
        keys = [key for key in keys if keys.count(key) == 1]
        firsts = [key for key in [*(a for a, _ in known.PAIRS), *known.FIRST] if key in keys]
        seconds = [key for key in [*(b for _, b in known.PAIRS), *known.SECOND] if key in keys]
        partner = known.PARTNERS.get(seconds[0]) if seconds and not self.aim.released else None
        firsts.sort(key=lambda key: (key != partner, key == "text"))
        # "sentence" is the second text beside "question", but alone it says nothing of order.
        if len({*firsts, *seconds}) == 1:
            both = {*firsts} & {*seconds}
            firsts, seconds = list({*firsts} - both), list({*seconds} - both - {*known.SINGLE})
        self._take("text_a", firsts)
        self._take("text_b", seconds)

    def _twins(self, usual: tuple[str, str] | None) -> list[tuple[int, int]]:
        """Columns whose names differ only as 1 does from 2, or left from right."""
        sides = {side: at for at in self.free() if (side := side_of(self.titles[at]))}
        twins = [
            (at, sides[field, mark, 1])
            for (field, mark, side), at in sides.items()
            if side == 0 and (field, mark, 1) in sides and not known.is_no_field(field)
            if not (names_id(self.titles[at]) or self.holds[at].nested)
        ]
        texts = [(a, b) for a, b in twins if self._could_be_text(a) and self._could_be_text(b)]
        prose = [
            (a, b) for a, b in texts if self.holds[a].prose and not names_aside(self.titles[a])
        ]
        if usual and "title" not in usual[0]:
            # Beside sentence1, offsets are no fields, and clean_sentence1 is the same text again.
            again = [a for a, _ in prose if usual[0][:-1] in self.keys[a] != usual[0]]
            twins = [(a, b) for a, b in prose if a not in again]
        if len(twins) > 1 and not self.aim.released:
            paired = {at for twin in twins for at in twin}
            others = (at for at in self.free() if at not in paired and self._could_be_text(at))
            if usual and usual[0] not in {self.keys[a] for a, _ in twins}:
                return []
            if prose or (texts and not any(self.holds[at].prose for at in others)):
                return twins
        return prose if len(prose) == 1 and not usual else []

    def _texts_by_content(self) -> None:
        if not (roles := self._open_texts()):
            return
        holds = self.holds
        usable = [at for at in self.free() if self._could_be_text(at)]
        if any(key in known.HALVES or key == "text" for key in self.keys):
            usable = [at for at in usable if not names_aside(self.titles[at])]
        prose = [at for at in usable if holds[at].prose]
        # An answer may be "yes" or "4", once another column is known to be the label.
        if roles == ["text_b"] and "label" in self.roles and not prose:
            self._take("text_b", ["answer", "response"])
            if "text_b" in self.roles:
                return
        if len(prose) > len(roles):
            prose = self._likeliest(prose, len(roles))
        texts = [*self.roles.get("text_a", ()), *prose]
        plain = [at for at in texts or usable if self.keys[at] in known.SINGLE]
        needs_pair = self.memory.text_b or self.memory.pair_separator
        if "text_b" in roles and len(texts) <= 1 and len(plain) == 1 and not needs_pair:
            self.give("text_a", plain, "name")
            self.give("text_b", [], "name")
            return
        # Texts of one word are told from classes by how seldom they repeat.
        words = [at for at in usable if not (holds[at].prose or self._is_metadata(at))]
        words = [at for at in words if not (holds[at].codes and self.width > 3)]
        words.sort(
            key=lambda at: (holds[at].codes, " " not in "".join(holds[at].keys), holds[at].classes)
        )
        found = sorted([*prose, *words][: len(roles)])
        labelled = "label" in self.roles or len(self.free()) > len(found)
        # Repeated words may be queries, but not if they are all that is left for a missing text.
        queries = labelled and (len(roles) == 2 or not self.names)
        if len(found) < len(roles) or any(
            (holds[at].classes and not queries) or (holds[at].codes and texts)
            for at in found
            if at in words
        ):
            raise self._no_text(roles[-1] if found else roles[0])
        for role, at in zip(roles, found, strict=True):
            self.give(role, [at], "content")

    def _likeliest(self, prose: list[int], count: int) -> list[int]:
        """Those of the columns that are plainly more like texts than the rest."""
        kept = [at for at in prose if not names_aside(self.titles[at])]
        long = [at for at in kept if not all(map(is_short, self.holds[at].values))]
        if count in (len(kept), len(long)):
            return kept if len(kept) == count else long
        if self.width == 3 and all(map(is_short, self.holds[2].values)) and count == 2:
            return [0, 1]
        flags = "--text_a_column" if self.roles.get("text_b") == [] else _TEXT_FLAGS
        raise PairtuneError(
            f"{self.source}: {self.listed(prose)} all hold text, and nothing says which to read. "
            f"Choose with {flags}, by name or by position."
        )

    def _no_text(self, role: str) -> PairtuneError:
        fix = f"Pass {_TEXT_FLAGS}, or --single_text if each row has one text."
        if self.width == 1:
            fix = "Pass --separator if it should have more, or --single_text if not."
        elif any(map(names_id, self.titles)):
            fix += " If ids point to texts in other files, pass --table_a and --table_b."
        columns = self.listed(range(self.width))
        return PairtuneError(f"{self.source} has no column for {role}. It has {columns}. {fix}")

    def _keys_by_name(self) -> None:
        texts = self.holds[self.roles["text_a"][0]]
        for at in self.free():
            ids = self.holds[at]
            if self.keys[at] in known.QUERY_IDS and not ids.nested:
                # Ids that never repeat while the queries do are the rows' ids.
                if len(ids.keys) < len(ids.values) or len(texts.keys) >= len(ids.keys) / 2:
                    self.give("query", [at], "name")
            elif known.names_split(self.titles[at]) and ids.splits and not self.aim.released:
                self.give("split", [at], "name")

    def _label_by_name(self) -> None:
        if "label" in self.roles:
            return
        usual = (
            known.SCORES + known.CLASSES if self.aim.kind.scale else known.CLASSES + known.SCORES
        )
        usual += [] if self.aim.released else ["stance", "verdict"]
        free = [at for at in self.free() if self.keys[at] in usual]
        found = [at for at in free if not self.holds[at].prose or "label" in self.keys[at]]
        # An empty column gives way to one that is filled in.
        found.sort(key=lambda at: (not self.holds[at].values, usual.index(self.keys[at])))
        if found and not self.aim.labels_matter:
            self.give("label", found[:1], "name")
        elif found:
            self._take("label", [best := self.keys[found[0]]])
            if others := [at for at in found if self.keys[at] != best and self.holds[at].values]:
                self.notes.append(
                    f"{self.source}: the label is {self.listed(found[:1])}, not "
                    f"{self.listed(others)}. To change that: --label_column"
                )

    def _label_by_content(self) -> None:
        if "label" in self.roles or not self.aim.labels_matter:
            self.give("label", [], "content")
            return
        memory, passed = self.memory, set(map(name_key, self.memory.passed_over))
        keys = {at for role in _KEYS for at in self.roles.get(role, ())}
        free = [at for at in self.free() if self.full_keys[at] not in passed and at not in keys]
        # A named split has new columns, such as a genre, more often than a renamed label.
        named = self.names and memory.text_a and memory.text_a.columns[0].name
        if self.aim.sibling and named and (self.width != memory.width or not memory.label):
            free = []
        found = [at for at in free if self._could_be_label(at)]
        hint = "label|score|class|^is "
        hinted = [at for at in found if re.search(hint, name_words(self.titles[at]))]
        found = [at for at in hinted or found if self.holds[at].usual_labels] or hinted or found
        found = [at for at in found if not self.holds[at].counts_rows] or found
        if len(found) > 1:
            raise PairtuneError(
                f"{self.source}: the label could be any of {self.listed(found)}. Choose with "
                "--label_column, by name or by position, or pass --label_column none."
            )
        self.give("label", found, "content")

    def _could_be_label(self, at: int) -> bool:
        holds, title = self.holds[at], self.titles[at]
        # A topic may well be what a single text is labelled with.
        paired = self.roles["text_b"] or self.separator
        if paired and (known.names_trait(title) or holds.splits) and not self.aim.released:
            return False
        if names_id(title) or names_aside(title) or not holds.values or holds.serial:
            return False
        if at == 0 and holds.counts_rows and (len(holds.values) > 2 or self.names):
            return False
        few = len(holds.values) < 20 and all(map(is_short, holds.values)) and not holds.codes
        return bool(
            holds.numbers or holds.classes or few or len(holds.keys) <= len(holds.values) / 5
        )
