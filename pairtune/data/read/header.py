"""Which of a table's rows are data: titles, the header, totals, and rows with shifted cells."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from pairtune.data.labels import is_label_word
from pairtune.data.limits import check_columns
from pairtune.data.read.names import is_header, is_known, name_key
from pairtune.data.read.profile import Profile, Shape, is_short, profiles, word_count
from pairtune.data.read.settings import Reading
from pairtune.data.read.table import SAMPLE_ROWS, Lines, Row, Table, cell_text, counted, shown
from pairtune.data.spellings import loose_number
from pairtune.utils.errors import PairtuneError

TITLE_ROWS = 30
"""How far down the header may be."""
_TOTALS = {"total", "total:", "totals", "grand total", "subtotal", "合计", "总计", "合計", "итого"}


@dataclass
class Body:
    """A table below its header."""

    names: list[str] | None
    width: int
    sample: list[Row]
    """Its first rows, which are also the start of `rows`. Neither has been checked for width."""
    rows: Iterator[Row]
    keys: list[str] | None = None
    """What the columns are called, where that is not just their names."""


def names_columns(cells: Sequence[Any], options: Reading) -> bool:
    """Whether a row has the usual names, or the names that the user gave."""
    flags = (options.text_a_column, options.text_b_column, options.label_column)
    given = {name_key(flag) for flag in flags if flag and not flag.isdigit()} - {"", "none"}
    names = [cell for cell in cells if isinstance(cell, str) and cell.strip()]
    known = sum(map(is_known, names))
    return known >= min(2, len(cells) or 1) or any(name_key(name) in given for name in names)


def find_body(
    table: Table, options: Reading, notes: list[str], sibling: list[str] | None = None
) -> Body:
    """`sibling` is the header of another split, if that had one."""
    rows: Iterator[Row] = table.rows
    if table.names is None:
        rows = (row for row in rows if any(map(cell_text, row[1])))
    head = list(islice(rows, SAMPLE_ROWS))
    for line, cells in head:
        check_columns(table.where(line), len(cells))
    names = table.names
    if names is None and head:
        names, head = _split_head(table, head, options, notes, sibling)
    if not head or names == []:
        raise PairtuneError(
            f"{table.source} has no rows{' below its header' if names else ''}. Check that it is "
            "the right one, and that it is complete."
        )
    if table.names is not None:
        return Body(table.names, len(table.names), head, chain(head, rows))

    filled = max(extent(cells) for _, cells in head)
    if table.separator is None:
        width = max(filled, extent(names or []))
    else:
        if names and _has_row_names(names, head):
            names = ["", *names]
        stated = len(names) if names else usual_width([len(cells) for _, cells in head])
        width = max(min(stated, filled), extent(names or []))
    if names is not None:
        names = [*names, *[""] * width][:width]
    return Body(names, width, head, chain(head, rows))


def extent(cells: Sequence[Any]) -> int:
    """The number of cells, without the empty ones at the end."""
    return next((at + 1 for at in reversed(range(len(cells))) if cell_text(cells[at])), 0)


def usual_width(widths: list[int]) -> int:
    """The commonest width. One cell is a title's width, and counts only if nothing is wider."""
    return Counter([width for width in widths if width > 1] or widths).most_common(1)[0][0]


def _has_row_names(names: list[str], head: list[Row]) -> bool:
    """R writes row numbers without a name for their column."""
    firsts = {cell_text(cells[0]) for _, cells in head if extent(cells) == len(names) + 1}
    return len(firsts) == len(head) > 1 and all(first.isdigit() for first in firsts)


def _split_head(
    table: Table, head: list[Row], options: Reading, notes: list[str], sibling: list[str] | None
) -> tuple[list[str] | None, list[Row]]:
    """The header's names, and the rows that are data."""
    texts = [[cell_text(cell) for cell in cells] for _, cells in head]
    filled = [sum(map(bool, cells)) for cells in texts]
    top = range(min(len(texts), TITLE_ROWS))
    usual = usual_width([extent(cells) for cells in texts])
    lone = next((at for at in top if filled[at] > 1), 0)
    widest = next((at for at in top if filled[at] > 1 and extent(texts[at]) >= usual), lone)

    def below(at: int) -> list[list[str]]:
        return [cells for cells in texts[at + 1 :] if cells != texts[at]]

    def named(at: int) -> bool:
        cells = texts[at]
        if not (cells == sibling or names_columns(cells, options)) or at < lone:
            return False
        if options.header == "yes" or is_header(cells):
            return True
        # Words such as "question" and "answer" can be texts too, but then a label is beside them.
        columns = profiles(below(at), len(cells))
        long = [
            each for cell, each in zip(cells, columns, strict=True) if is_known(cell) and each.long
        ]
        return len(long) > 1 or not any(map(_is_class_of, cells, columns))

    def stands_out(at: int) -> bool:
        whole = extent(texts[at]) <= usual or all(map(is_short, texts[at]))
        return whole and _looks_like_names(texts[at], profiles(below(at), len(texts[at])))

    def under_title(at: int) -> bool:
        """Whether this is a header, and the rows above it are titles as wide as the table."""
        if filled[at] < filled[widest] or not all(map(is_short, texts[at])) or not stands_out(at):
            return False
        return not any(map(Shape(below(at), usual).fits, texts[widest:at]))

    at = None if options.header == "no" else next(filter(named, top), None)
    if at is None and options.header != "no":
        widest = next(filter(under_title, top[widest + 1 : widest + 4]), widest)
        guessed = stands_out(widest)
        at = widest if guessed or options.header == "yes" else None
        if guessed and options.header == "auto":
            notes.append(
                f"{table.where(head[widest][0])} is read as a header. If it is data: --header no"
            )
    if at is None:
        titles, data = (head[:lone], head[lone:])
        if options.header == "auto":
            notes.append(
                f"{table.source} has no header: {table.unit} {data[0][0]} is read as data. "
                "If it names the columns: --header yes"
            )
    else:
        # Sorting or shuffling a file moves its header down among the rows.
        shape = Shape(below(at), len(texts[at]))
        full = extent(texts[at])
        rows = [filled[k] >= full and bool(shape.narrow) and shape.fits(texts[k]) for k in top[:at]]
        titles = [row for row, is_data in zip(head, rows, strict=False) if not is_data]
        data = [row for row, is_data in zip(head, rows, strict=False) if is_data]
        data += [row for row, cells in zip(head, texts, strict=True) if cells != texts[at]][at:]
    if titles:
        lines = Lines([line for line, _ in titles[:5]], len(titles))
        first = next(filter(None, map(cell_text, titles[0][1])))
        notes.append(
            f"{table.source}: skipped {lines.listed(table.unit)} as a title ({shown(first)})."
        )
    return None if at is None else texts[at], data


def _is_class_of(cell: str, column: Profile) -> bool:
    if not cell or is_known(cell) or (column.numeric and not column.admits(cell)):
        return False
    if column.numbers:
        return column.admits(cell) and cell != "-" and not (cell.isdigit() and len(cell) > 2)
    return column.classes and cell.casefold() in column.keys


def _looks_like_names(cells: list[str], columns: list[Profile]) -> bool:
    """Whether a row with none of the usual names stands out from the rows below it."""
    if [cell for cell in cells if cell] == [str(at) for at in range(sum(map(bool, cells)))]:
        return True  # pandas numbers the columns of a frame that has no names
    both = [(cell, each) for cell, each in zip(cells, columns, strict=True) if cell and each.values]
    if not both:
        return all(map(is_short, cells)) and any(map(is_known, cells))
    if any(_is_class_of(cell, each) for cell, each in both):
        return False
    prose = [(cell, each) for cell, each in both if each.prose]
    sentences = [cell for cell, _ in prose if not is_short(cell)]
    if any(each.numbers and not each.admits(cell) for cell, each in both):
        # A first pair with a mistyped label is still a pair.
        ends = tuple(".?!。？！")
        return not (prose and all(cell.endswith(ends) or word_count(cell) > 5 for cell, _ in prose))
    unseen = [
        (cell, each)
        for cell, each in both
        if each.classes and cell.casefold() not in each.keys and not is_label_word(cell)
    ]
    long_below = bool(prose) and all(each.long for _, each in prose)
    if any(long_below or not each.admits(cell) for cell, each in unseen):
        return not sentences
    if sentences or any(each.label_words and cell.casefold() in each.keys for cell, each in both):
        return False
    # Only texts are left to go by, and losing a pair is worse than gaining one.
    return any(map(is_known, cells)) or (
        long_below
        and all(cell.isascii() for cell, _ in prose)
        and all(" " not in cell or cell[:-1] == prose[0][0][:-1] for cell, _ in prose)
    )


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
