"""CoNLL files: a word on each line, and an empty line after each sentence."""

import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

from pairtune.data.limits import MAX_WORDS
from pairtune.data.read.header import usual_width
from pairtune.data.read.table import Row, Table, counted
from pairtune.data.read.tagged import SPAN_TAG
from pairtune.data.read.text import File
from pairtune.utils.errors import PairtuneError

SUFFIX = re.compile(r"\.(conll[ux]?|iob2?|bio(es)?|bmes)(\.(txt|gz|bz2|xz|zst|zip))*$", re.I)
_UNIVERSAL = ["id", "tokens", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_COMMENT = re.compile(r"# ?[\w.-]+( \w+)? ?=|# new(doc|par)")
_HEADER = re.compile(r"(word|token)s?\s(.*\s)?\w*(tag|label|ner)s?", re.IGNORECASE)
# CoNLL-U's lines for contractions and for omitted words.
_NO_WORD = re.compile(r"\d+[-.]\d+")

_Sentence = list[tuple[int, list[str]]]


def conll_table(file: File) -> Table | None:
    if file.options.separator not in (None, "tab", "\t", "\\t", " ", "space"):
        return None
    lines = file.head.splitlines()[: -1 if len(file.head) >= 2**16 - 1 else None]
    filled = [line.strip() for line in lines if line.strip() and not _COMMENT.match(line)]
    tabs = 2 * sum("\t" in line for line in filled) > len(filled)
    width = usual_width([len(_fields(line, tabs)) for line in filled] or [0])
    sample = list(_sentences(lines, tabs, width))
    if not sample or not (SUFFIX.search(file.path.name) or _looks_tagged(sample, width)):
        return None
    numbered = width > 1 and all(
        [fields[0] for _, fields in each[:2]] in (["0", "1"][: len(each)], ["1", "2"][: len(each)])
        for each in sample
    )
    names = [f"column_{at + 1}" for at in range(width)]
    names[-1] = "tags"
    names[: 1 + numbered] = ["id", "tokens"][1 - numbered :]

    def rows() -> Generator[Row, None, None]:
        with closing(file.lines()) as every:
            for sentence in _sentences(every, tabs, width):
                if len(sentence) > MAX_WORDS:
                    raise PairtuneError(
                        f"{file.source}, line {sentence[0][0]}: a sentence has over {MAX_WORDS:,} "
                        "words. Put an empty line after each sentence."
                    )
                for line, fields in sentence:
                    if len(fields) != width:
                        raise PairtuneError(
                            f"{file.source}, line {line}: it has {counted(len(fields), 'field')}, "
                            f"and the other lines have {width}. Give each word its tag."
                        )
                columns = zip(*(fields for _, fields in sentence), strict=True)
                yield sentence[0][0], list(map(list, columns))

    names = _UNIVERSAL if numbered and width == len(_UNIVERSAL) else names
    return Table(file.source, f"CoNLL, {file.encoding}", rows(), names, unit="line")


def _fields(line: str, tabs: bool) -> list[str]:
    line = line.lstrip("\ufeff").rstrip(" \t\r\n")
    if tabs and "\t" in line:
        return [field.strip(" ") for field in re.split("\t+", line)]
    return re.split("[ \t]+", line.lstrip(" \t"))


def _sentences(lines: Iterable[str], tabs: bool, width: int) -> Iterator[_Sentence]:
    sentence: _Sentence = []
    for number, line in enumerate(lines, 1):
        fields = _fields(line, tabs)
        if not line.strip() or fields[0] == "-DOCSTART-":
            yield from [sentence] * bool(sentence)
            sentence = []
        elif not sentence and (
            _COMMENT.match(line.lstrip("\ufeff"))
            or (fields[0] == "#" and len(fields) != width)
            or (fields[0].startswith("# ") and len(fields) == 1)
            or (number == 1 and _HEADER.fullmatch(" ".join(fields)))
        ):
            continue
        elif not (width == len(_UNIVERSAL) and _NO_WORD.fullmatch(fields[0])):
            sentence += [(number, fields)] * (len(sentence) <= MAX_WORDS)
    yield from [sentence] * bool(sentence)


def _looks_tagged(sample: list[_Sentence], width: int) -> bool:
    """A table of single words may have empty rows too, so it takes span tags or full stops."""
    rows = [fields for sentence in sample for _, fields in sentence]
    even = [fields for fields in rows if len(fields) == width and " " not in fields[0]]
    if width < 2 or len(sample) < 2 or len(even) < 0.9 * len(rows):
        return False
    tags = [fields[-1] for fields in even]
    if sum(bool(SPAN_TAG.fullmatch(tag)) for tag in tags) >= 0.95 * len(tags):
        return True
    stops = sum(bool({".", "!", "?", "。"} & {*each[-1][1][:2]}) for each in sample)
    return 2 * stops > len(sample) and len(rows) > 2 * len(sample)
