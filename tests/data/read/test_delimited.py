import pytest
from pair_rows import NAMES, ROWS, UNLABELLED, headed, labelled, text

from pairtune.data.read import read_pairs
from pairtune.data.schema import Schema
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits

COMMA = '"Yes, we do.",We do.,1\n'


@pytest.mark.parametrize(
    "content",
    [
        headed(end="\r"),
        headed(end="\r\r\n"),
        headed().rstrip(),
        headed() + "\x1a",
        "sep=;\r\n" + headed(separator=";", end="\r\n"),
        "\ufeffsep=^\n" + headed(separator="^"),
        headed(end=",\n"),
        headed(end=",,,\n"),
        text([NAMES]) + text(ROWS, end=",\n"),
        text([NAMES], end=",\n") + text(ROWS),
        headed(ROWS[:3]) + text(ROWS[3:], end=",\n"),
        headed(separator=", "),
        headed(separator=" | "),
        "\n\n# Exported pairs\n# by hand, in March\n" + headed(),
        "Ferry pairs, second batch\n\n" + headed(),
        "Ferry pairs\n" + text(ROWS),
        "Exported in March, by the desk, v2\n" + headed(names=("first", "second", "ok")),
        "Questions\n" + headed(separator="\t"),
        text(ROWS[:2]) + headed(ROWS[2:]),
        headed() + "Total,,2\n",
        "```csv\n" + headed() + "```\n",
        headed(ROWS[:2]) + headed(ROWS[2:], names=("Text_A", "TEXT_B", "label")),
        headed([(n, *row) for n, row in enumerate(ROWS, 1)]),
        text([[f'"{cell}"' for cell in row] for row in (NAMES, *ROWS)], " , "),
    ],
)
def test_the_same_rows_however_they_are_laid_out(read, content):
    assert read(content) == ROWS


def test_words_for_nothing_are_text(read):
    rows = [("NA", "null", "1"), ("007", "1e5", "0"), ("None", "TRUE", "1"), ("-", "nan", "0")]
    assert read(headed(rows)) == rows


def test_lines_count_from_the_top_of_the_file(write):
    content = "Title\n\n" + headed(ROWS[:1]) + '"two\nlines",b,0\n\n' + text(ROWS[1:2])
    assert read_pairs(write(content), Reading()).lines.tolist() == [4, 5, 8]


def test_only_line_feeds_and_returns_end_a_line(read):
    rows = [("one\u2028two", "three\x0cfour\x85five", "1"), ("a lone\rreturn", "nul\0byte", "0")]
    assert read(headed(rows + ROWS, "\t")) == rows + ROWS


def stray(rows, *places):
    rows = [list(row) for row in rows]
    for row, column, before in places:
        rows[row][column] = '"' + rows[row][column] if before else rows[row][column] + '"'
    return [tuple(row) for row in rows]


STRAYS = [
    [(0, 0, True), (1, 0, False)],
    [(3, 0, True), (12, 0, False)],
    [(3, 1, True), (12, 0, False)],
    [(3, 0, True), (12, 1, False)],
    [(3, 0, True), (12, 0, True)],
    [(0, 1, True), (39, 1, False)],
    [(3, 0, True)],
]


@pytest.mark.parametrize("places", STRAYS)
@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize("header", [[NAMES], []])
def test_stray_quotes_never_merge_rows(read, places, separator, header):
    rows = stray(ROWS * 10, *places)
    assert read(text(header + rows, separator)) == rows


@pytest.mark.parametrize("separator", [",", "\t"])
def test_stray_quotes_around_the_whole_of_a_tiny_file(read, separator):
    rows = stray(ROWS[:2], (0, 0, True), (1, 0, False))
    assert read(text(rows, separator)) == read(headed(rows, separator)) == rows


def test_stray_quotes_far_down_and_without_labels(read):
    rows = stray(UNLABELLED * 500, (1500, 0, True), (1501, 0, False))
    assert read(text([NAMES[:2], *(row[:2] for row in rows)])) == rows


def test_stray_quotes_beside_real_quoting_are_kept_as_text(read, capsys):
    rows = stray(ROWS * 2, (1, 0, True), (5, 1, False))
    assert read(headed(rows) + COMMA) == [*rows, ("Yes, we do.", "We do.", "1")]
    assert "Warning" in capsys.readouterr().err


def test_stray_quotes_that_form_a_sound_row_are_put_to_the_user(read, refusal, capsys):
    content = headed(stray(ROWS, (0, 0, True), (2, 0, False))) + COMMA
    assert len(read(content)) == 3
    warning = capsys.readouterr().err.partition("Warning")[2]
    for message in warning, refusal(content + text(stray(ROWS, (0, 0, True)))):
        assert "line 2" in message and "line 4" in message and "--quotes" in message
    assert len(read(content, quotes="quoting")) == 3
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize("separator", [",", "\t"])
def test_cells_that_hold_tables_of_their_own(read, separator):
    table = text(ROWS, separator).strip()
    assert read(headed([(f'"{table}"', "b", "1")] * 3, separator)) == [(table, "b", "1")] * 3


def test_prose_over_several_lines_is_one_cell(read):
    letter = "Dear Sir, hello, and\nthanks, once more, again\n\nYours"
    assert read(headed([(f'"{letter}"', "b", "1"), *ROWS])) == [(letter, "b", "1"), *ROWS]
    assert read('text_a,text_b\nHi,"Dear Sir\nthanks, bye"\n')[0][1] == "Dear Sir\nthanks, bye"


def test_thousands_in_a_cell_of_two_lines_raise_no_doubt(read, capsys):
    price = "It was 2,400 crowns.\nHe gave 2,400 or 2,500 for it."
    assert read(headed([("A b.", f'"{price}"', "1"), *ROWS])) == [("A b.", price, "1"), *ROWS]
    assert "Warning" not in capsys.readouterr().err


def test_a_line_break_in_the_first_row_without_a_header(read):
    assert read(
        text([("1", '"One line,\nand another."', "A text.")], "\t") + "0\tA b.\tC d.\n"
    ) == [
        ("One line,\nand another.", "A text.", "1"),
        ("A b.", "C d.", "0"),
    ]


def test_a_rarer_separator_in_one_text_makes_no_titles_of_the_rest(read):
    rows = [*ROWS[:2], ("Left | right", "A tab\there", "0")]
    assert read(text(rows)) == rows


def test_quotes_that_no_writer_would_add_between_tabs_are_text(read):
    content = headed([('"Stop"', "He said stop", "1"), *ROWS], "\t")
    assert read(content)[0][0] == '"Stop"'
    assert read(content, quotes="quoting")[0][0] == "Stop"
    assert read(content.replace("\t", ","))[0][0] == "Stop"
    assert read(content.replace("\t", ","), quotes="text")[0][0] == '"Stop"'
    assert read(content.replace("Stop", "Stop, now"))[0][0] == "Stop, now"


def test_quotes_escaped_with_backslashes(read):
    content = headed([(r'"Say \"hi\", please"', "b", "1"), *ROWS])
    assert read(content)[0] == ('Say "hi", please', "b", "1")
    assert read(headed([(r'"in C:\, or D:\"', "b", "1"), *ROWS]))[0][0] == "in C:\\, or D:\\"


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("Well, is it?,It is.,1\n", "has 4 cells"),
        ("Well, is it?,It is.,\n", "has 4 cells"),
        ("Is it?,1\n", "has 2 cells"),
        ('"Well, is it?",1\n', "has 2 cells"),
        ("Is it?,It is.\n", "has 2 cells"),
        ("label,text_a,text_b\n", "another order"),
    ],
)
@pytest.mark.parametrize("before", [0, 4, 2000])
def test_a_ragged_row_is_refused_by_its_line(refusal, row, words, before):
    message = refusal(headed(ROWS * (before // 4)) + row + text(ROWS))
    assert f"pairs.csv, line {before + 2}:" in message and words in message


def test_a_shifted_row_under_a_padded_header_is_refused(refusal):
    assert "line 6" in refusal(headed(end=",\n") + "Well, is it?,It is.,1\n")


def test_a_shifted_row_without_a_label_is_refused(refusal):
    assert "line 3" in refusal(headed([("A b.", "C d.", "yes"), ("Well, is it", "fine", "")]))
    assert "line 2" in refusal("id,text_a,text_b\n1,Well, is it,\n")


def test_a_ragged_first_row_without_a_header_is_not_a_title(refusal):
    assert "line 1:" in refusal("Is it open?,1\n" + text(ROWS))
    assert "line 1:" in refusal("Well, is it open?,It is.,1\n" + text(ROWS))


def test_a_file_cut_short_inside_its_last_cell(refusal):
    assert "cut short" in refusal('label,text_a,text_b\n1,"Yes, it is",b\n0,a,"The kettle')


def test_a_remark_beside_a_row_is_not_a_shift(read):
    assert read(headed(ROWS[:3], end=",\n") + text([(*ROWS[3], "check this")])) == ROWS


def test_decimal_commas_do_not_pass_for_separators(read):
    rows = labelled(["4,2", "0,5", "3,1"])
    assert [label for *_, label in read(text(rows, ";"))] == ["4.2", "0.5", "3.1"]


def test_the_separator_flag(read, refusal):
    assert "--separator" in refusal(text(ROWS, "%"))
    assert read(text(ROWS, "%"), separator="%") == ROWS
    assert read(headed(separator="\t"), separator="tab") == ROWS
    assert "one character" in refusal(headed(), separator="::")


def test_an_escaped_formula_is_read_back_as_it_was(read, write):
    content = "text_a,text_b,label\n'@ann hello,'tis so,1\n'=1+1 is two,''-ish,0\n"
    assert read(content) == [("@ann hello", "'tis so", "1"), ("=1+1 is two", "'-ish", "0")]
    earlier = Schema(keeps_apostrophes=True)
    again = read_splits(write(content), Reading(), hold_out=False, replay=earlier)
    assert again.train.text_a[0] == "'@ann hello"
