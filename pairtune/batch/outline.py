"""The `Outline` of the input: what must be known of all its rows before the first is written."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa

from pairtune.batch.arrow_types import CommonType, as_table, conform
from pairtune.batch.input_files import InputFiles, Piece
from pairtune.batch.pandas_notes import still_true
from pairtune.data.familiarity import Unfamiliar
from pairtune.data.writers import distinct
from pairtune.inference.predictor import Predictor
from pairtune.tasks.review import REVIEW
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError, brief
from pairtune.utils.log import logger, quiet


@dataclass
class Outline:
    """The output has the same columns and types throughout, whichever file a row is from."""

    is_typed: bool
    """Whether the output stores types, as Parquet does."""
    columns: dict[str, str] = field(default_factory=dict)
    """Those of all files: each one's name made distinct, and its name as written."""
    types: dict[str, CommonType] = field(default_factory=dict)
    first: pa.Schema | None = None
    """The first piece's types and metadata."""
    remarks: set[str] = field(default_factory=set)
    """Those that any row will get, such as a long row's evidence."""
    rows: int = 0
    unfamiliar: Unfamiliar = field(default_factory=Unfamiliar)

    @staticmethod
    def of(inputs: InputFiles, predictor: Predictor, is_typed: bool) -> "Outline":
        """Read the input once. A bad row ends its file here; scoring will come to it and say so."""
        outline = Outline(is_typed)
        with Progress("Reading", None, unit="row") as progress:
            pieces = inputs.pieces(predictor.spec.reading, with_arrow=is_typed, past_errors=True)
            while True:
                with quiet():
                    piece = next(pieces, None)
                if piece is None:
                    break
                outline._add(piece)
                outline.remarks.update(predictor.remark_names(piece.pairs))
                if familiarity := predictor.spec.familiarity:
                    outline.unfamiliar += familiarity.estimate(piece.pairs)
                progress.advance(len(piece.rows))
        if outline.unfamiliar.is_alarming:
            outline.remarks.add(REVIEW)
            logger.warning(
                f"{outline.unfamiliar.warning('the input')} The column {REVIEW} marks them."
            )
        return outline

    def fit(self, piece: Piece) -> Piece:
        """The piece with all of the columns, in their order."""
        names = distinct(piece.columns)
        if not self.columns.keys() >= {*names}:
            raise PairtuneError(f"{piece.pairs.source} changed while it was read. Try again.")
        arrow, rows = self._typed(piece) if self.is_typed else None, piece.rows
        if names != list(self.columns):
            by_name = (dict(zip(names, row, strict=True)) for row in rows)
            rows = [[cells.get(name) for name in self.columns] for cells in by_name]
        columns, remarks = list(self.columns.values()), tuple(sorted(self.remarks))
        return replace(piece, columns=columns, rows=rows, arrow=arrow, remarks=remarks)

    def _add(self, piece: Piece) -> None:
        self.columns |= dict(zip(distinct(piece.columns), piece.columns, strict=True))
        if self.is_typed:
            table = as_table(piece)
            self.first = self.first or table.schema
            for name, column in zip(table.column_names, table.columns, strict=True):
                self.types.setdefault(name, CommonType()).add(column)
        self.rows += len(piece.rows)

    @cached_property
    def _schema(self) -> pa.Schema:
        """That of the output, less the model's columns."""
        schema = pa.schema({name: kind.chosen() for name, kind in self.types.items()})
        return pa.schema(schema, still_true(self.first, schema, self.rows))

    def _typed(self, piece: Piece) -> pa.Table:
        try:
            return conform(as_table(piece), self._schema)
        except (pa.ArrowException, OverflowError, TypeError) as error:
            raise PairtuneError(
                f"{piece.pairs.where(0)} or soon after: a value does not fit the other rows' type "
                f"({brief(error)}). Mend it, or choose a .jsonl --output."
            ) from error
