"""Tables with a list of words and a list of tags in each row."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from pairtune.data.labels import GUESSED
from pairtune.data.read import names as known
from pairtune.data.read.columns import Aim, Columns
from pairtune.data.read.header import Body
from pairtune.data.read.names import names_aside, names_id
from pairtune.data.read.table import Row, Table, cell_text, counted, is_nested
from pairtune.utils.errors import PairtuneError

SPAN_TAG = re.compile(r"O|[BIESLUM]([-_].+)?", re.IGNORECASE)
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,]++""", re.DOTALL)
_BRACKETED = re.compile(r"""\[\s*(['"].*['"]|[-\d\s,]*)\s*\]""", re.DOTALL)
_SAMPLE = 200


def items_of(cell: Any) -> list[str]:
    """A list as it is, or as Python, JSON or NumPy print it; any other text, cut at its spaces."""
    if is_nested(cell) and not isinstance(cell, dict):
        return [cell_text(item) for item in cell]
    if not _BRACKETED.fullmatch(text := cell_text(cell)):
        return text.split()
    return [_unquoted(item) for item in _QUOTED.findall(text[1:-1])]


def _unquoted(item: str) -> str:
    if len(item) < 2 or item[0] not in "'\"":
        return item
    with suppress(ValueError, SyntaxError):
        if "\\" in item:  # JSON may escape a slash, and writes an emoji in two halves.
            text = ast.literal_eval(re.sub(r"(?<!\\)((?:\\\\)*)\\/", r"\1/", item))
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()
    return item[1:-1].strip()


class _Lists:
    """One column of the sample, read as lists."""

    def __init__(self, cells: Sequence[Any]) -> None:
        cells = [None if isinstance(cell, dict) else cell for cell in cells]
        self.rows = [items_of(cell) for cell in cells]
        self.items = list(chain.from_iterable(self.rows))
        written = sum(is_nested(c) or bool(_BRACKETED.fullmatch(cell_text(c))) for c in cells)
        self.are_lists = 2 * written > sum(map(bool, self.rows))

    def share(self, test: Any) -> float:
        return sum(bool(test(item)) for item in self.items) / max(len(self.items), 1)

    @property
    def are_words(self) -> bool:
        spaced, numbers = self.share(lambda item: " " in item), self.share(str.isdecimal)
        return bool(self.items) and spaced < 0.1 and numbers < 0.9

    def fits(self, other: "_Lists", share: float) -> bool:
        sizes = [(len(a), len(b)) for a, b in zip(self.rows, other.rows, strict=True) if a]
        equal = [a for a, b in sizes if a == b]
        return len(equal) >= share * len(sizes) and max(equal, default=0) > 1


def tagged_columns(source: str, body: Body, aim: Aim) -> Columns | None:
    """The table's columns, if its last text is a list of words."""
    if aim.released or (aim.memory and aim.memory.text_a and not aim.memory.per_word):
        return None
    columns = Columns(source, body, aim)
    options, memory, keys = columns.options, columns.memory, columns.keys
    rows = [cells for _, cells in body.sample[:_SAMPLE] if len(cells) >= body.width]
    lists = [_Lists([row[at] for row in rows]) for at in range(body.width)]
    wanted = aim.kind.per_word or memory.per_word

    def told(*roles: str) -> dict[str, int]:
        """The columns that flags name, or else that training read."""
        found = {}
        for role in roles:
            flag, then = getattr(options, f"{role}_column"), getattr(memory, role)
            name = flag or (then and then.columns and then.columns[0].name)
            if name and len(ats := columns.find(name, f"--{role}_column")) == 1:
                found[role] = ats[0]
        return found

    def tag_rank(at: int) -> int:
        named = [rank for rank, name in enumerate(known.TAGS) if name.fullmatch(keys[at])]
        spans = lists[at].share(SPAN_TAG.fullmatch) > 0.95
        return min(named, default=len(known.TAGS) + (not spans))

    def tags_of(words: int) -> list[int]:
        def could_be(at: int) -> bool:
            tags, named = lists[at], tag_rank(at) <= len(known.TAGS)
            varied = len({len(row) for row in tags.rows if row}) > 1
            if not (named or at == given.get("label")):
                few = 2 * len({*tags.items}) < len({*lists[words].items})
                return few and (tags.are_lists or wanted) and tags.fits(lists[words], 0.9)
            plain = tags.share(SPAN_TAG.fullmatch) > 0.95 or tags.are_lists or wanted
            return (
                tags.fits(lists[words], 0.5) if plain else varied and tags.fits(lists[words], 0.9)
            )

        free = [at for at in range(body.width)[::-1] if at != words and keys[at] != "id"]
        return sorted(
            filter(could_be, free), key=lambda at: (at != given.get("label"), tag_rank(at))
        )

    given = told("text_a", "text_b", "label")
    choices = [at for at in range(body.width) if lists[at].are_words and tag_rank(at) > 3]
    choices.sort(key=lambda at: (not lists[at].are_lists, not known.WORDS.fullmatch(keys[at])))
    if (
        last := given.get("text_b", given.get("text_a") if options.single_text else None)
    ) is not None:
        choices = [last]
    words = next(filter(tags_of, choices), None)
    if words is None:  # A file to predict has no tags.
        words = next((at for at in choices if wanted and lists[at].are_lists), None)
    if words is None:
        return None
    tags = tags_of(words)
    if options.label_column and given.get("label") not in tags:
        if not wanted:
            return None
        tags = []
    elif memory.label and "label" not in given and aim.sibling:
        tags = [at for at in tags if columns.titles[at] not in memory.passed_over]
    others = [at for at in range(body.width) if at not in (words, *tags)]
    if not (wanted or options.label_column):
        labelled = any(keys[at] in known.CLASSES + known.SCORES for at in others)
        if (labelled and tag_rank(tags[0]) > 0) or (labelled and aim.kind != GUESSED):
            return None
    if not wanted and aim.kind != GUESSED:
        raise PairtuneError(
            f"{source} has a tag for each word, which only --task tagging learns. Leave out "
            "--task, or name a label for the whole row with --label_column."
        )

    def is_other_text(at: int) -> bool:
        same = sum(
            "".join(a).casefold() == "".join(b).casefold()
            for a, b in zip(lists[at].rows, lists[words].rows, strict=True)
        )
        aside = names_id(columns.titles[at]) or names_aside(columns.titles[at])
        listed = lists[at].are_lists and not lists[at].fits(lists[words], 0.9)
        text = listed if lists[at].are_lists else columns.holds[at].prose or keys[at] == "texta"
        return text and lists[at].are_words and not aside and 2 * same < len(rows)

    first = given.get("text_a", next(filter(is_other_text, others), words))
    single = options.single_text or first == words
    columns.give("text_a", [words if single else first], "name")
    columns.give("text_b", [] if single else [words], "name")
    # A flag that names no column is refused by `choose`.
    if tags or not options.label_column:
        columns.give("label", tags[:1], "name")
    if tags[1:] and aim.labels_matter:
        columns.notes.append(
            f"Tags that are not used: {columns.listed(tags[1:])}. To use them: --label_column"
        )
    return columns.choose()


def read_tagged(table: Table, columns: Columns, rows: list[Row]) -> dict[str, Any]:
    """These rows' texts, words, tags and labels, as `Pairs` names them."""
    first, second, label = map(columns.at, ("text_a", "text_b", "label"))
    assert first is not None
    words = [items_of(cells[first if second is None else second]) for _, cells in rows]
    tags: list[list[str]] = [[] for _ in rows]
    if label is not None and columns.aim.labels_matter:
        classes = table.class_names.get(columns.titles[label], [])
        spelling = {str(number): name for number, name in enumerate(classes)}
        for (line, cells), sentence, found in zip(rows, words, tags, strict=True):
            found += (spelling.setdefault(tag, tag) for tag in items_of(cells[label]))
            if not {*found} - {"", "_", "-1"}:  # A test set's tags are hidden so.
                found.clear()
            if found and (len(found) != len(sentence) or "" in found):
                raise PairtuneError(
                    f"{table.where(line)}: it has {counted(len(sentence), 'word')} and "
                    f"{counted(sum(map(bool, found)), 'tag')}. Give each word one tag."
                )
    texts = [" ".join(sentence) for sentence in words]
    read: dict[str, Any] = {"text_a": texts, "text_b": None}
    if second is not None:
        column = (row[first] for _, row in rows)
        firsts = [
            " ".join(items_of(c))
            if is_nested(c) or _BRACKETED.fullmatch(cell_text(c))
            else cell_text(c)
            for c in column
        ]
        read = {"text_a": firsts, "text_b": texts}
    return read | {"words": words, "tags": tags, "labels": [" ".join(row) or None for row in tags]}
