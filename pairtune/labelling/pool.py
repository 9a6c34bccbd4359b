"""The `Pool`: a random sample of the user's rows, as the file of answers will hold them."""

from dataclasses import dataclass
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import xxhash

from pairtune.data.cells import join_fields
from pairtune.data.pairs import Pairs
from pairtune.data.read import stream_rows
from pairtune.data.schema import TEXTS, Schema
from pairtune.data.settings import Reading
from pairtune.data.table import cell_text
from pairtune.data.vocabulary import is_unsure
from pairtune.inference.predictions import left_for_review
from pairtune.labelling.answer_file import LABEL, column_key
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger
from pairtune.utils.wording import count

MOST_ROWS, MOST_LABELLED = 5000, 500


class Labelled(NamedTuple):
    """A row that came with its label."""

    texts: list[str]
    label: str


@dataclass(frozen=True, eq=False)
class Pool:
    """Distinct rows with no empty text and no label, in an order that follows from their texts."""

    pairs: Pairs
    keys: list[str]
    columns: list[str]
    text_columns: list[str]
    rows: list[list[str]]
    """The cells of `columns`, less the label, which is last."""
    total: int
    """The rows of the whole file."""
    labelled: dict[str, Labelled]
    """By key, a sample of the rows that have a label already."""
    can_join_the_answers: bool
    """Whether it is a file with the answers' own columns, so that `train` can read both as one."""
    with_context: Schema | None = None
    """How the texts get their context, if the columns keep the two apart."""

    @staticmethod
    def read(file: Any, options: Reading, schema: Schema | None) -> "Pool":
        """Stream a file of any size, and keep the rows with the lowest hashes.

        Of `predict`'s output with a review, only the marked rows count.
        """
        kept: dict[str, tuple[list[str], list[str]]] = {}
        labels: dict[str, str] = {}
        labelled: dict[str, tuple[list[str], list[str]]] = {}
        first, total = None, 0
        wanted = column_key(options.label_column or LABEL)
        for chunk in map(left_for_review, stream_rows(file, options, schema=schema)):
            first, total = first or chunk, total + len(chunk.rows)
            label_at = [at for at, name in enumerate(chunk.columns) if column_key(name) == wanted]
            columns = filter(None, (chunk.pairs.text_a, chunk.pairs.text_b))
            for row, *texts in zip(chunk.rows, *columns, strict=True):
                if not all(texts):
                    continue
                key, own = key_of(texts), list(map(cell_text, row))
                if label_at and _is_a_label(own[label_at[0]]):
                    labels[key] = own[label_at[0]]
                (labelled if key in labels else kept).setdefault(key, (texts, own))
            kept = _lowest({key: row for key, row in kept.items() if key not in labels}, MOST_ROWS)
            labelled = _lowest(labelled, MOST_ROWS)
        if labelled and not kept:
            logger.info("Every row has a label already, so they are asked about afresh.")
            kept, labelled = labelled, {}
        elif labelled:
            logger.info(f"Not asking about {count(len(labels), 'row')} with a label already.")
        if first is not None and not total:
            raise PairtuneError(f"{file} has no rows to label, or none that is marked for review.")
        if first is None or not kept:
            raise PairtuneError(f"{file} has no rows with all their texts. Check that it is whole.")

        # The user's own columns are kept if each text is simply one of them.
        sides = [list(side) for side in zip(*(texts for texts, _ in kept.values()), strict=True)]
        places = [at for at, name in enumerate(first.columns) if column_key(name) != LABEL]
        cells = {first.columns[at]: [row[at] for _, row in kept.values()] for at in places}
        names = [next((n for n in cells if cells[n] == side), None) for side in sides]
        read, with_context = first.pairs.schema, None
        if read and read.context and {*read.context.titles} <= cells.keys():
            own = [name for role in (read.text_a, read.text_b) if role for name in role.titles]
            if {*own} <= cells.keys() and _joined(read, cells, own) == sides:
                names, with_context = [*own], read
        if None in names or len({*map(column_key, cells)}) < len(places):
            cells = dict(zip(TEXTS, sides, strict=False))
            names, with_context = list(cells), None
        pairs = Pairs.of(sides[0], sides[1] if len(sides) > 1 else None, first.pairs.source)
        rows = np.array(list(cells.values()), object).T.tolist()
        sample = _lowest(labelled, MOST_LABELLED)
        known = {key: Labelled(texts, labels[key]) for key, (texts, _) in sample.items()}
        header, text_columns = [*cells, LABEL], list(map(str, names))
        can_join = isinstance(file, str | PathLike) and set(header) == set(first.columns)
        return Pool(
            pairs, list(kept), header, text_columns, rows, total, known, can_join, with_context
        )

    def texts_of(self, cells: dict[str, str]) -> list[str]:
        """The texts of a row of the answers, as a model reads them."""
        texts = [cells[name] for name in self.text_columns]
        if self.with_context is None or not all(texts):
            return texts
        row = {name: [cell] for name, cell in cells.items()}
        return [text for (text,) in _joined(self.with_context, row, self.text_columns)]


def _joined(schema: Schema, cells: dict[str, list[str]], texts: list[str]) -> list[list[str]]:
    """The columns named `texts`, with the schema's context joined on."""
    assert schema.context
    names = schema.context.titles
    contexts = join_fields(names, [cells[name] for name in names])
    second = cells[texts[1]] if len(texts) > 1 else None
    return [side for side in schema.with_context(contexts, cells[texts[0]], second) if side]


def _is_a_label(cell: str) -> bool:
    """Whether a label cell is filled in. Data sets put -1 where they hide the label."""
    return cell != "-1" and not is_unsure(cell)


def _lowest(rows: dict[str, Any], most: int) -> dict[str, Any]:
    return dict(sorted(rows.items())[:most])


def key_of(texts: list[str]) -> str:
    """A hash of a row's texts that a trip through a spreadsheet does not change."""
    plain = "\0".join(" ".join(text.lstrip("'").split()) for text in texts)
    return xxhash.xxh3_64_hexdigest(plain.encode(errors="backslashreplace"))
