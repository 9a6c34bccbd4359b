"""The rows below the header: without repeated headers or totals, and with no shifted cells."""

from collections.abc import Iterator
from typing import Any

from pairtune.data.read.header import Body, extent, usual_width
from pairtune.data.read.names import name_key
from pairtune.data.read.profile import Shape
from pairtune.data.read.table import Lines, Row, Table, cell_text, counted, shown
from pairtune.data.spellings import loose_number
from pairtune.utils.errors import PairtuneError

_TOTALS = {"total", "total:", "totals", "grand total", "subtotal", "合计", "总计", "合計", "итого"}


def even_rows(table: Table, body: Body, needed: int, notes: list[str]) -> Iterator[Row]:
    """The data rows, each `body.width` cells wide. The first `needed` cells must be there."""
    if table.names is not None:
        yield from body.rows
        return
    width, names = body.width, body.names
    named = extent(names) if names else width
    usual = usual_width([len(cells) for _, cells in body.sample])
    regular = [cells for _, cells in body.sample if len(cells) == usual]
    shape = Shape([cells for cells in regular if extent(cells) <= named] or regular, named)
    header = [name_key(name) for name in names or []]
    starts = {spelled for name in names or [] for spelled in (name.casefold(), name_key(name))}
    repeats, totals, overlong = Lines(), Lines(), Lines()
    for line, cells in body.rows:
        start = cell_text(cells[0])[:200].casefold()
        if start in _TOTALS and _is_total(cells[1:named]):
            totals.add(line)
            continue
        if start in starts:
            keys = [name_key(cell_text(cell)) for cell in cells[: extent(cells)]]
            if keys == header[:named]:
                repeats.add(line)
                continue
            if sorted(keys) == sorted(header[:named]):
                raise PairtuneError(
                    f"{table.where(line)}: the header appears again, with the columns in another "
                    "order. Put the columns of both parts in the same order."
                )
        if len(cells) != named:
            if cells == ["```"]:
                continue
            if table.separator is None:
                sound = extent(cells) <= width
            elif len(cells) < named:
                sound = len(cells) >= needed and shape.fits(cells)
            elif extent(cells) <= named:
                padded = len(cells) == usual and len(regular) > 2
                sound = padded or (shape.fits(cells) and not _is_torn(cells))
            elif extent(cells) <= width:
                sound = shape.fits(cells) and not _is_torn(cells)
            # The STS benchmark names the sources of some pairs in two more columns.
            elif sound := not names and table.separator == "\t" and width > 4 and shape.fits(cells):
                overlong.add(line)
            if not sound:
                raise _ragged(table, line, cells, named, names is not None)
        yield line, cells if len(cells) == width else [*cells, *[""] * width][:width]
    if repeats:
        notes.append(f"{table.source}: skipped the header again on {repeats.listed(table.unit)}.")
    if totals:
        notes.append(f"{table.source}: skipped the total on {totals.listed(table.unit)}.")
    if overlong:
        notes.append(
            f"Warning: {table.source}: ignored the cells past column {width} on "
            f"{overlong.listed(table.unit)}."
        )


def _is_torn(cells: list[str]) -> bool:
    """Whether a text was cut at a comma, which leaves a space before just some cells."""
    return len({cell.startswith(" ") for cell in cells[1:] if cell}) > 1


def _is_total(rest: list[Any]) -> bool:
    """Whether the cells after the word "Total" are sums and gaps, and no second text."""
    texts = [cell_text(cell) for cell in rest]
    return "" in texts and all(
        loose_number(text) is not None or text.startswith("=") for text in texts if text
    )


def _ragged(table: Table, line: int, cells: list[Any], width: int, headed: bool) -> PairtuneError:
    mark = "a tab" if table.separator == "\t" else repr(table.separator)
    if table.separator is None:
        fix = "Give every column a name, or clear the cells beside the table."
    elif len(cells) > width:
        fix = f'A text that holds {mark} needs double quotes around it: "like this".'
    elif any(cell.count('"') % 2 for cell in cells):
        fix = "A quote is not closed: the file may be cut short. Mend the row, or delete it."
    else:
        fix = "Add the missing cells, even empty ones. A text with a line break needs quotes."
    if table.separator is not None:
        fix += " If the whole file is misread, pass --separator or --quotes."
    others = "the header has" if headed else "the other rows have"
    return PairtuneError(
        f"{table.where(line)}: the row has {counted(len(cells), 'cell')}, but {others} {width}. "
        f"It starts {shown(cell_text(cells[0]))}. {fix}"
    )
