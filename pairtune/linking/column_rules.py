"""`ColumnRules`: the columns in which one thing's records may differ, and those that must agree."""

from collections.abc import Sequence

from pydantic import BaseModel

from pairtune.data.names import name_key
from pairtune.linking.columns import ColumnPair
from pairtune.linking.tables import Tables
from pairtune.utils.errors import PairtuneError


class ColumnRules(BaseModel, frozen=True):
    """What the user has said of some columns, by their places among those that are compared."""

    may_differ: tuple[int, ...] = ()
    must_agree: tuple[int, ...] = ()

    @staticmethod
    def of_flags(
        may_differ: str | None,
        must_agree: str | None,
        tables: Tables,
        columns: Sequence[ColumnPair],
    ) -> "ColumnRules":
        """The compared columns that the two flags name, in either table."""
        rules = ColumnRules(
            may_differ=_named("--may_differ", may_differ, tables, columns),
            must_agree=_named("--must_agree", must_agree, tables, columns),
        )
        for column in rules.may_differ:
            if column in rules.must_agree:
                raise PairtuneError(
                    f"--may_differ and --must_agree both name {columns[column]}. Choose one."
                )
        return rules

    def __contains__(self, column: int) -> bool:
        return column in self.may_differ or column in self.must_agree

    def __or__(self, other: "ColumnRules") -> "ColumnRules":
        """The rules of both. Where they disagree, `other` is right."""
        return ColumnRules(
            may_differ=(*(c for c in self.may_differ if c not in other), *other.may_differ),
            must_agree=(*(c for c in self.must_agree if c not in other), *other.must_agree),
        )


def _named(
    flag: str, value: str | None, tables: Tables, columns: Sequence[ColumnPair]
) -> tuple[int, ...]:
    """The columns in a flag's value, which has commas between their names."""
    if not value:
        return ()
    sides = tables.left.rows, tables.right.rows
    known = [name for rows in sides for name in (*rows.fields, *rows.names)]
    found: list[int] = []
    for wanted in [value] if value in known else [name.strip() for name in value.split(",")]:
        names = {wanted} & set(known) or {n for n in known if name_key(n) == name_key(wanted)}
        if not names:
            raise PairtuneError(
                f"{flag} names {wanted!r}, but the header ({sides[0].unit} 1) of {sides[0].source} "
                f"has {', '.join(sides[0].names)}. Check its spelling."
            )
        compared = [at for at, column in enumerate(columns) if {column.a, column.b} & names]
        # A column that is not compared may differ as it is.
        if not compared and flag == "--must_agree":
            is_id = bool(names & {rows.id_column for rows in sides})
            raise PairtuneError(
                f"--must_agree names {wanted!r}, which is not compared, "
                + (
                    "since it serves as the id. Add --id_column none."
                    if is_id
                    else "so it cannot be obeyed. It must be a field of each table, with values."
                )
            )
        found += compared
    return tuple(dict.fromkeys(found))
