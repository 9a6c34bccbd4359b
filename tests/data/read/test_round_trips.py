"""Random tables, written in every dialect and read back."""

import csv
import gzip
import io
import json
import random

import pandas as pd
import pytest
from pair_rows import NAMES, text

from pairtune.utils.errors import PairtuneError

WORDS = {
    "cp1252": "the café is déjà fermé où est mon reçu très cher we go now",
    "cp1251": "когда уходит паром где моя посылка это очень дорого",
    "gbk": "渡轮 几点 出发 我的 包裹 在哪里 可以 刷卡 今天",
    "cp932": "フェリーは 何時に 出ますか 私の 荷物は どこですか 表示",
}
AWKWARD = ["NA", "null", "007", "1", "it's", "a,b", "so,", "x;", "|", "\\", "#", "{", "[1]", "=A1"]
QUOTES = ['"', '"no"', '12"', '"Stop', '""']
LABELS = [["0", "1"], ["entailment", "neutral", "contradiction"], ["0.5", "3.25", "4"], ["S", "D"]]
HEADERS = [NAMES, ("Sentence1", "Sentence2", "Score"), ("premise", "hypothesis", "gold_label")]
SEEDS = range(150)


def random_rows(rng, page, extras):
    words, labels = WORDS[page].split(), rng.choice(LABELS)

    def sentence():
        chosen = rng.choices(words, k=rng.randint(4, 9))
        for _ in range(rng.choice([0, 0, 1, 2]) if extras else 0):
            chosen.insert(rng.randint(0, len(chosen)), rng.choice(extras))
        return " ".join(chosen).strip()

    return [(sentence(), sentence(), rng.choice(labels)) for _ in range(rng.choice([2, 3, 8, 40]))]


def random_layout(rng, rows):
    """The rows with the label anywhere, and perhaps an id column and a header."""
    header = [rng.choice(HEADERS)] if rng.random() < 0.6 else []
    order = rng.choice([(0, 1, 2), (2, 0, 1), (0, 2, 1)])
    table = [[row[at] for at in order] for row in header + rows]
    if rng.random() < 0.3:
        ids = ["id"] * len(header) + [str(500 + n) for n in range(len(rows))]
        table = [[number, *row] for number, row in zip(ids, table, strict=True)]
    return table


def random_bytes(rng, content, page):
    encoding = rng.choice([page, "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
    return rng.choice([bytes, bytes, gzip.compress])(content.encode(encoding))


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_written_with_quoting(read, seed):
    rng = random.Random(seed)
    page = rng.choice(list(WORDS))
    rows = random_rows(rng, page, [*AWKWARD, *QUOTES, "\n", "\r\n", "\t"])
    csv.writer(
        content := io.StringIO(newline=""),
        delimiter=rng.choice(",;|\t"),
        lineterminator=rng.choice(["\n", "\r\n"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ).writerows(random_layout(rng, rows))
    assert read(random_bytes(rng, content.getvalue(), page)) == rows


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_articles_of_many_lines(read, seed):
    rng = random.Random(seed)
    separator, header = rng.choice(",,;|\t\t:~ "), rng.choice([*HEADERS, None])
    extras = rng.sample([*AWKWARD, *QUOTES, "\t", "so,", separator], rng.randint(1, 6))
    lines = [a for _ in range(8) for a, *_ in random_rows(rng, "cp1252", extras)]
    long_share, gap = rng.choice([0.02, 0.5, 1]), rng.choice(["\n", "\n\n", "\r\n"])

    def article(most):
        count = rng.randint(2, most) if rng.random() < long_share else 1
        return gap.join(rng.choices(lines, k=count))

    count, most = rng.choice([(4, 1500), (60, 100), (1200, 4)])
    rows = [(article(most), article(2), rng.choice("01")) for _ in range(count)]
    frame = pd.DataFrame(rows, columns=header or NAMES).iloc[:, rng.choice([[0, 1, 2], [2, 0, 1]])]
    content = frame.to_csv(
        sep=separator,
        header=header is not None or separator in ": ",
        index=header is not None and rng.random() < 0.5,
        lineterminator=rng.choice(["\n", "\r\n"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    )
    assert read(content) == rows


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_written_without_quoting(read, seed):
    rng = random.Random(seed)
    page, separator = rng.choice(list(WORDS)), rng.choice(",;|\t")
    rows = random_rows(rng, page, [each for each in AWKWARD + QUOTES if separator not in each])
    # A text wholly in quotes cannot be told from a quoted one.
    rows = [tuple(c + "." if c[0] == c[-1] == '"' else c for c in row) for row in rows]
    content = text(random_layout(rng, rows), separator, rng.choice(["\n", "\r\n", "\r"]))
    assert read(random_bytes(rng, content, page)) == rows


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_stray_quotes_lose_no_row_in_silence(read, capsys, seed):
    rng = random.Random(seed)
    rows, separator = random_rows(rng, "cp1252", ["so,", "x;", '"no"']), rng.choice(",;\t")

    def written(cell):
        if separator in cell or '"' in cell:
            return '"' + cell.replace('"', '""') + '"'
        return rng.choices([cell, '"' + cell, cell + '"'], [10, 1, 1])[0]

    content = text([NAMES, *((written(a), written(b), y) for a, b, y in rows)], separator)
    try:
        whole = [row[2] for row in read(content)] == [row[2] for row in rows]
        assert whole or "lines that look like rows" in capsys.readouterr().err
    except PairtuneError as error:
        assert "line" in str(error) and "--quotes" in str(error)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("form", ["lines", "array", "xlsx", "parquet", "frame"])
def test_written_with_types(read, form, seed):
    rng = random.Random(seed)
    rows = random_rows(rng, rng.choice(list(WORDS)), [*AWKWARD, *QUOTES, "\n", "\t", "😀"])
    frame = pd.DataFrame(rows, columns=rng.choice(HEADERS)).sample(
        frac=1, axis=1, random_state=seed
    )
    records, ascii_only = frame.to_dict("records"), rng.random() < 0.5
    if form == "xlsx":
        frame.to_excel(saved := io.BytesIO(), index=rng.random() < 0.5)
        source = saved.getvalue()
    elif form == "lines":
        source = "\n".join(json.dumps(record, ensure_ascii=ascii_only) for record in records)
    elif form == "array":
        source = json.dumps(records, ensure_ascii=ascii_only, indent=rng.choice([None, 2]))
    else:
        source = frame.to_parquet() if form == "parquet" else frame
    assert read(source) == rows
