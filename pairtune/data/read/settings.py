"""The flags that say how files are read."""

from typing import Literal

from pairtune.utils.settings import Count, settings


@settings
class Reading:
    """How files are read. Every command takes these."""

    text_a_column: str | None = None
    """The first text's column: a name, or a position counted from 1."""
    text_b_column: str | None = None
    """The second text's column."""
    label_column: str | None = None
    """The label's column; `none` if the file has no labels."""
    query_column: str | None = None
    """For ranking, the column that groups rows by query. Default: a query id, else text_a."""
    single_text: bool = False
    """Each row has one text, not a pair."""
    encoding: str | None = None
    """The files' encoding, such as utf-8, cp1252 or gbk."""
    separator: str | None = None
    """The character between columns; `tab` for a tab."""
    quotes: Literal["auto", "quoting", "text"] = "auto"
    """Whether double quotes wrap cells, or are part of the text."""
    header: Literal["auto", "yes", "no"] = "auto"
    """Whether the first row names the columns."""
    sheet: str | None = None
    """The sheet of an xlsx file."""
    minus_one: Literal["auto", "class", "unlabelled"] = "auto"
    """Whether the label -1 is a class, or marks a row with no label."""
    max_rows: Count | None = None
    """Take only the first N rows of each split."""
    demo: bool = False
    """Read train_demo.csv and its siblings."""
