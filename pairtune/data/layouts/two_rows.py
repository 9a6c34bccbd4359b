"""Pairs of records in two rows each, which share an id and a label, as Zingg's training data is."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pairtune.data.columns import TEXT_FLAGS, Columns
from pairtune.data.layouts.base import Layout, columns_of, reshaped_body, sample_rows
from pairtune.data.names import FIRST, SECOND, name_words, names_id, names_label, side_of
from pairtune.data.sole import label_candidates
from pairtune.data.table import Row, cell_text, shown
from pairtune.utils.errors import PairtuneError

_PAIR_ID = re.compile(r"(.* )?(cluster|pair|group|case)( (id|no|nr|number))?")
_MATCH = re.compile(r"\b(match|matches|duplicate|same)\b")
_ZINGG = {"zcluster", "zismatch"}
_ZINGGS_UNSURE = "2"


def recognise(columns: Columns) -> Layout | None:
    """The table's layout, if each id of a pair is in two rows with one label."""
    words = list(map(name_words, columns.titles))
    ids = [at for at, name in enumerate(words) if _PAIR_ID.fullmatch(name) or names_id(name)]
    labels = [at for at, name in enumerate(words) if names_label(name) or _MATCH.search(name)]
    labels = [at for at in labels if at not in ids]
    is_zinggs = set(columns.keys) >= _ZINGG
    if is_zinggs:
        ids, labels = columns.named("z_cluster"), columns.named("z_isMatch")
    elif len(labels) == 1:
        ids = [at for at in ids if _come_in_twos(columns, at, labels[0])]
    if _has_own_texts(columns):
        return None
    if len(ids) != 1 or len(labels) != 1:
        _ask_if_in_twos(columns)
        return None
    pair_id, label = ids[0], labels[0]
    fields = [
        at
        for at, name in enumerate(words)
        if at not in (pair_id, label) and name and not (names_id(name) or name.startswith("z "))
    ]

    def convert(rows: Iterable[Row], is_whole: bool = True) -> Iterator[Row]:
        # Zingg allows more than two rows with one id. Each later one is paired with the first.
        firsts: dict[str, list[Any]] = {}
        alone: dict[str, int] = {}
        for line, cells in rows:
            key, answer = cell_text(cells[pair_id]), cell_text(cells[label])
            first = firsts.setdefault(key, cells)
            if first is cells:
                alone[key] = line
                columns.body.ledger.use(line)
                continue
            alone.pop(key, None)
            if cell_text(first[label]) != answer:
                raise PairtuneError(
                    f"{columns.table.where(line)}: the two rows of the pair {shown(key)} have "
                    "different labels. Give both the same."
                )
            answer = "" if is_zinggs and answer == _ZINGGS_UNSURE else answer
            yield line, [key, *(row[at] for row in (first, cells) for at in fields), answer]
        if is_whole and alone:
            key, line = next(iter(alone.items()))
            raise PairtuneError(
                f"{columns.table.where(line)}: the pair {shown(key)} has no second row. Add it, or "
                "remove this one."
            )

    titles = columns.titles
    sides = [f"{side}_{titles[at]}" for side in ("left", "right") for at in fields]
    names = [titles[pair_id], *sides, titles[label]]
    body = reshaped_body(columns, names, convert(sample_rows(columns), is_whole=False))
    body.consumed = {0}
    paired = columns_of(body, columns)
    if not (fields and body.sample):
        return None
    if not paired.has_told_texts:
        paired.give("text_a", range(1, len(fields) + 1), "name")
        paired.give("text_b", range(len(fields) + 1, 2 * len(fields) + 1), "name")
    if not columns.options.label_column:
        paired.give("label", [len(names) - 1], "name")
    paired.notes.append(
        f"The two rows with one {columns.listed(ids)} are a pair. To read each row as a pair: "
        "--text_a_column and --text_b_column"
    )
    return Layout(paired, "two rows for each pair", convert, keeps_rows=False)


def _ask_if_in_twos(columns: Columns) -> None:
    """Rows that come in twos may be pairs, though no name says so."""
    if not (columns.names and columns.request.needs_labels) or columns.known.text_a:
        return
    free, holds = columns.candidates(), columns.holds
    ids = [at for at in free if holds[at].numeric or holds[at].codes]
    ids = [at for at in ids if len(holds[at].keys) == (len(holds[at].texts) + 1) // 2]
    for pair_id in ids:
        for label in label_candidates(columns, [at for at in free if at not in ids]):
            if len(holds[label].keys) > 1 and _come_in_twos(columns, pair_id, label):
                columns.questions.append(
                    f"{columns.source}: each value of {columns.listed([pair_id])} is in two rows "
                    f"with one {columns.listed([label])}. If such rows make one pair, rename these "
                    f"columns to pair_id and label. If each row is a pair, pass {TEXT_FLAGS}, "
                    f"with --label_column {columns.as_flag(label)}."
                )
                return


def _has_own_texts(columns: Columns) -> bool:
    """Whether usual names, a flag or the schema say that each row has the texts."""
    options, stored = columns.options, columns.known.text_a
    told = [options.text_a_column, options.text_b_column, *(stored.names if stored else ())]
    is_told = any(columns.find(name, "--text_a_column") for name in told if name)
    has_usual_names = len({*FIRST, *SECOND} & set(columns.keys)) > 1 or columns.usual_pair()
    has_sides = any(side and side.marks != "1" for side in map(side_of, columns.titles))
    return bool(is_told or options.single_text or has_usual_names or has_sides)


def _come_in_twos(columns: Columns, pair_id: int, label: int) -> bool:
    """Whether each id is in just two rows, which have one label.

    Where the same text comes twice, the rows are rather two people's answers.
    """
    rows = list(zip(columns.holds[pair_id].texts, columns.holds[label].texts, strict=True))
    order = sorted(range(len(rows)), key=rows.__getitem__)
    firsts, seconds = order[::2], order[1::2]

    def are_equal(cells: Sequence[object]) -> bool:
        return [cells[row] for row in firsts] == [cells[row] for row in seconds]

    if len(seconds) < 3 or not are_equal(rows) or len(dict(rows)) < len(firsts):
        return False
    texts = [columns.holds[at].texts for at in columns.spare_texts()]
    # A pair that is given in each order has the same texts in both its rows.
    if len(texts) > 1 and are_equal([sorted(cells) for cells in zip(*texts, strict=True)]):
        return False
    return not any(map(are_equal, texts))
