"""CoNLL files: a word on each line, and an empty line after each sentence.

Each sentence becomes a row whose cells are lists, with an item for each word.
"""

import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

from pairtune.data.formats.header import usual_width
from pairtune.data.formats.text import HEAD_CHARS, File
from pairtune.data.limits import MAX_WORDS
from pairtune.data.table import Row, Table
from pairtune.data.tags import are_span_tags, fit_span_tags, inner_layers
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import count

_SUFFIX = re.compile(r"\.(conll(u|x|up)?|iob2?|bio(es)?|bmes)(\.(txt|gz|bz2|xz|zst|zip))*$", re.I)
_UNIVERSAL = ["id", "tokens", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
"""The ten fields of CoNLL-U. Its FORM goes by the name that words have in every other format."""
_DECLARED = re.compile(r"# ?global\.columns ?=(.+)")
_COMMENT = re.compile(r"# ?[\w.-]+( \w+)? ?=|# new(doc|par)")
_HEADER = re.compile(r"(word|token)s?\s(.*\s)?\w*(tag|label|ner)s?", re.IGNORECASE)
_NO_WORD = re.compile(r"\d+[-.]\d+")
"""The id of a CoNLL-U line that is no word: a contraction's range, or an empty node."""

_Sentence = list[tuple[int, list[str]]]
"""The number and the fields of each of its lines."""


def conll_table(file: File) -> Table | None:
    """The file as a table of sentences, or None if it is not CoNLL."""
    if file.options.separator not in (None, "tab", "\t", "\\t", " ", "space"):
        return None
    lines = re.split(r"\r\n|\r|\n", file.head)
    if len(file.head) >= HEAD_CHARS - 1:
        lines.pop()  # It may be cut short.
    style = _Style.of(lines)
    sample = list(style.sentences(lines))
    if not sample or not (_SUFFIX.search(file.path.name) or style.looks_tagged(sample)):
        return None

    def rows() -> Generator[Row, None, None]:
        with closing(file.lines()) as every:
            for sentence in style.sentences(every):
                style.check(sentence, file.source)
                columns = zip(*(fields for _, fields in sentence), strict=True)
                yield sentence[0][0], list(map(list, columns))

    file.ledger.use_flags("separator")
    names = style.names(sample, lines[0])
    table = Table(file.source, f"CoNLL, {file.encoding}", rows(), names, unit="line")
    table.encoding, table.words_column = file.encoding, names.index("tokens")
    return table


@dataclass(frozen=True)
class _Style:
    """How one file is written."""

    tabs: bool
    """Whether tabs part the fields, so that a word may hold a space."""
    width: int
    is_numbered: bool = False
    """Whether each line starts with its word's number."""

    @staticmethod
    def of(lines: list[str]) -> "_Style":
        """The style that a file's first lines show."""
        filled = [line.strip() for line in lines if line.strip() and not _COMMENT.match(line)]
        words = [line for line in filled if not line.startswith("#")] or filled
        tabs = 2 * sum("\t" in line for line in words) > len(words)
        width = usual_width([len(_fields(line, tabs)) for line in words] or [0])
        numbered = _Style(tabs, width, is_numbered=True)
        starts = [[fields[0] for _, fields in each[:2]] for each in numbered.sentences(lines)]
        counts = all(start in (["0"], ["1"], ["0", "1"], ["1", "2"]) for start in starts)
        return numbered if width > 1 and starts and counts else _Style(tabs, width)

    @property
    def is_universal(self) -> bool:
        """Whether it is CoNLL-U."""
        return self.is_numbered and self.width == len(_UNIVERSAL)

    def sentences(self, lines: Iterable[str]) -> Iterator[_Sentence]:
        """The lines that hold words, a sentence at a time."""
        sentence: _Sentence = []
        for number, line in enumerate(lines, 1):
            fields = _fields(line, self.tabs)
            if not line.strip() or fields[0] == "-DOCSTART-":
                if sentence:
                    yield sentence
                sentence = []
            elif self._holds_no_word(number, line, fields, starts=not sentence):
                continue
            elif len(sentence) <= MAX_WORDS:  # A longer one is refused, so it need not be held.
                sentence.append((number, fields))
        if sentence:
            yield sentence

    def _holds_no_word(self, number: int, line: str, fields: list[str], starts: bool) -> bool:
        """`starts` says that the line comes before a sentence's first word."""
        if starts and self._is_comment(number, line, fields):
            return True
        return self.is_numbered and bool(_NO_WORD.fullmatch(fields[0]))

    def _is_comment(self, number: int, line: str, fields: list[str]) -> bool:
        """Whether a line before a sentence is a comment or a header. A word may be # too."""
        if number == 1 and _HEADER.fullmatch(" ".join(fields)):
            return True
        if not fields[0].startswith("#"):
            return False
        if self.is_numbered or _COMMENT.match(line.lstrip("\ufeff")):
            return True
        if fields[0] == "#":
            return len(fields) != self.width
        return fields[0].startswith("# ") and len(fields) == 1

    def check(self, sentence: _Sentence, source: str) -> None:
        """Refuse a sentence that is too long, or has a line of another width."""
        if len(sentence) > MAX_WORDS:
            raise PairtuneError(
                f"{source}, line {sentence[0][0]}: a sentence has over {MAX_WORDS:,} words. Put an "
                "empty line after each sentence."
            )
        for line, fields in sentence:
            if len(fields) != self.width:
                raise PairtuneError(
                    f"{source}, line {line}: it has {count(len(fields), 'field')}, and the other "
                    f"lines have {self.width}. Give each word its tag."
                )

    def _columns(self, sample: list[_Sentence]) -> list[list[str]]:
        rows = [fields for each in sample for _, fields in each if len(fields) == self.width]
        return [[fields[at] for fields in rows] for at in range(self.width)]

    def names(self, sample: list[_Sentence], first_line: str) -> list[str]:
        """Names for the columns. "tags" is the last outer layer of span tags, or else the last."""
        declared = _DECLARED.match(first_line)
        fields = declared[1].lower().split() if declared else []
        if len(fields) == self.width and "form" in fields:
            return ["tokens" if name == "form" else name for name in fields]
        if self.is_universal:
            return list(_UNIVERSAL)
        names = [f"column_{at + 1}" for at in range(self.width)]
        if self._has_tags_first(sample):
            return ["tags", "tokens"]
        words = 1 if self.is_numbered else 0
        columns = dict(list(enumerate(self._columns(sample)))[words + 1 :])
        spans = {at: tags for at, tags in columns.items() if fit_span_tags(tags)}
        sure = [at for at in spans if are_span_tags(spans[at]) and at not in inner_layers(spans)]
        names[max(sure, default=self.width - 1)] = "tags"
        names[: words + 1] = ["id", "tokens"] if self.is_numbered else ["tokens"]
        return names

    def _has_tags_first(self, sample: list[_Sentence]) -> bool:
        """Whether each line has the tag and then the word."""
        return [are_span_tags(column) for column in self._columns(sample)] == [True, False]

    def looks_tagged(self, sample: list[_Sentence]) -> bool:
        """A table of single words may have empty rows too, so it takes span tags or full stops."""
        rows = [fields for sentence in sample for _, fields in sentence]
        even = [fields for fields in rows if len(fields) == self.width and " " not in fields[0]]
        if self.width < 2 or len(sample) < 2:
            return False
        columns = self._columns(sample)[1:]
        has_spans = any(map(are_span_tags, columns)) or self._has_tags_first(sample)
        is_even = len(columns[0]) >= 0.9 * len(rows)
        if is_even and (self.is_universal or has_spans):
            return True
        if len(even) < 0.9 * len(rows):
            return False
        stops = sum(bool({".", "!", "?", "。"} & {*each[-1][1][:2]}) for each in sample)
        has_stops = 2 * stops > len(sample) and len(rows) > 2 * len(sample)
        return has_stops or fit_span_tags([fields[-1] for fields in even])


def _fields(line: str, tabs: bool) -> list[str]:
    line = line.lstrip("\ufeff").rstrip(" \t\r\n")
    if tabs and "\t" in line:
        return [field.strip(" ") for field in re.split("\t+", line)]
    return re.split("[ \t]+", line.lstrip(" \t"))
