"""The flags that say how files are read, in groups of which a command takes those it uses."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from pairtune.utils.files import expand
from pairtune.utils.settings import Count, narrow, settings

SPLIT_FLAGS = ("train_file", "dev_file", "test_file")
TABLE_FLAGS = ("table_a", "table_b")
ONE_FILE_FLAGS = (*TABLE_FLAGS, "corpus", "run_file", "corrections")


@settings
class FileFormat:
    """How a file becomes rows."""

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
    max_rows: Count | None = None
    """Take only the first N rows of each split."""


@settings
class RowTexts:
    """Which texts a row has."""

    single_text: bool = False
    """Each row has one text, not a pair."""
    context_column: str | None = None
    """A third text to read, such as the topic; or `none`. Default: `train` tries what there is."""


@settings
class PairReading(RowTexts, FileFormat):
    """How a file of pairs is read."""

    text_a_column: str | None = None
    """The first text's column: a name, or a position counted from 1. a,b joins two columns."""
    text_b_column: str | None = None
    """The second text's column."""
    label_column: str | None = None
    """The label's column, a field such as labels.label, a,b,c of 0/1 or probabilities; or none."""
    query_column: str | None = None
    """The column that groups rows by query. Default, for ranking: a query id, else text_a."""
    group_column: str | None = None
    """Rows with the same value in this column are held out together."""
    split_column: str | None = None
    """The column that says train, dev or test for each row; `none` to ignore it."""
    id_column: str | None = None
    """The id column of a table of records: NAME, or A,B for two tables. `none`: row numbers."""
    table_a: str | None = None
    """The table in which the first id of each pair is looked up."""
    table_b: str | None = None
    """The table for the second id."""
    corpus: str | None = None
    """For ranking, the passages that a query's candidates are retrieved from; or `none`."""
    score_column: str | None = None
    """For ranking, the column with your search's score for each candidate; or `none`."""
    grades: str | None = None
    """For ranking, labels that are words, from wrong to best: no,partly,fully."""
    pair_separator: str | None = None
    """What stands between the texts where one cell holds both; `newline` for a line break."""
    minus_one: Literal["auto", "class", "unlabelled"] = "auto"
    """Whether the label -1 is a class, or marks a row with no label."""


@settings
class Reading(PairReading):
    """How the splits of a data set are made. With its bases, it has every flag of the reader."""

    train_file: str | None = None
    """The training split's file, in place of the folder's. a.csv,b.csv joins two files."""
    dev_file: str | None = None
    """The dev split's file."""
    test_file: str | None = None
    """The test split's file."""
    corrections: str | None = None
    """A file whose labels replace the data's for the same pairs. Its other rows join train."""
    weight_column: str | None = None
    """The column that says how much each training row counts. 0 leaves a row out."""
    run_file: str | None = None
    """Your own search's results, as a TREC run. Default: BM25's."""
    candidates: Annotated[int, Field(ge=1, le=1000)] | None = None
    """The results of each query that are reranked. Default: 20."""
    mine_negatives: Annotated[int, Field(ge=0, le=50)] | None = None
    """Add this many look-alikes as negatives for each match. Default: 3; 7 from a search."""
    demo: bool = False
    """Read train_demo.csv and its siblings."""

    @field_validator(*SPLIT_FLAGS, mode="before")
    @classmethod
    def _join_files(cls, files: Any) -> Any:
        """From Python or TOML, several files may come as a list."""
        return ",".join(map(str, files)) if isinstance(files, list | tuple) else files

    @staticmethod
    def of(command: object) -> "Reading":
        """The reading flags that a command's settings have, with the others at their defaults."""
        return narrow(Reading, vars(command))

    def given(self) -> dict[str, Any]:
        """The reading flags that are not at their defaults."""
        usual = Reading()
        values = {each.name: getattr(self, each.name) for each in fields(Reading)}
        return {name: value for name, value in values.items() if value != getattr(usual, name)}

    @property
    def implies_ranking(self) -> bool:
        """Whether a flag is given that only ranking has."""
        flags = (self.corpus, self.run_file, self.score_column, self.grades)
        return any(flag not in (None, "none") for flag in flags)

    def files(self) -> dict[str, str]:
        """The flags that name files, each with its text."""
        flags = (*SPLIT_FLAGS, *ONE_FILE_FLAGS)
        return {flag: getattr(self, flag) for flag in flags if getattr(self, flag)}

    def file_list(self, flag: str, folder: Path | None = None) -> list[str]:
        """The files that one flag names. A comma parts them, unless it is in a file's own name.

        A name is looked for in the data `folder`, and then from the working directory.
        """
        text = getattr(self, flag)
        if not text or flag in ONE_FILE_FLAGS:
            return [text] if text else []
        pieces, files = text.split(","), []
        while pieces:
            joined = [",".join(pieces[:end]) for end in range(len(pieces), 0, -1)]
            name = next((each for each in joined if find_file(each.strip(), folder)), pieces[0])
            pieces = pieces[name.count(",") + 1 :]
            if name.strip():
                files.append(name.strip())
        return files

    def paths(self) -> list[str]:
        """Every file that a flag names."""
        return [file for flag in self.files() for file in self.file_list(flag)]

    def with_absolute_files(self, folder: Path | None = None) -> dict[str, str]:
        """The flags that name files, with absolute paths for those outside the data `folder`."""

        def anchored(flag: str, file: str) -> str:
            found = find_file(file, folder if flag in SPLIT_FLAGS else None)
            is_in_folder = folder is not None and flag in SPLIT_FLAGS and found == folder / file
            return file if found is None or is_in_folder else str(found.resolve())

        return {
            flag: ",".join(anchored(flag, file) for file in self.file_list(flag, folder))
            for flag in self.files()
        }


def find_file(name: str, folder: Path | None = None) -> Path | None:
    """The file of this name in the data `folder`, or else from the working directory."""
    places = [expand(name)] if folder is None else [folder / name, expand(name)]
    # Path.is_file raises on a name that is too long.
    return next(filter(os.path.isfile, places), None)
