import pytest
from pair_rows import NAMES, ROWS, UNLABELLED, headed, text

from pairtune.data.read import read_pairs
from pairtune.data.settings import Reading

PARSE = "( ( The cat ) ( sat down ) )"


def laid_out(names, layout, repeat=1):
    """`layout` is a row's cells, where {a}, {b}, {y} and {n} are its texts, label and number."""
    rows = [
        [cell.format(a=a, b=b, y=y, n=n) for cell in layout.split("|")]
        for n, (a, b, y) in enumerate(ROWS * repeat)
    ]
    return text([names.split("|"), *rows] if names else rows, "\t")


@pytest.mark.parametrize("repeat", [1, 10])
@pytest.mark.parametrize(
    ("names", "layout"),
    [
        ("Quality|#1 ID|#2 ID|#1 String|#2 String", "{y}|70{n}|80{n}|{a}|{b}"),
        ("id|qid1|qid2|question1|question2|is_duplicate", "{n}|{n}1|{n}2|{a}|{b}|{y}"),
        ("index|question|sentence|label", "{n}|{a}|{b}|{y}"),
        ("id|sentence1|sentence2|label", "{n}|{a}|{b}|{y}"),
        (
            "gold_label|sentence1_parse|sentence2_parse|sentence1|sentence2|pairID|label1|label2",
            f"{{y}}|{PARSE}|{PARSE}|{{a}}|{{b}}|{{n}}e|0|",
        ),
        ("index|genre|source1|source2|sentence1|sentence2|score", "{n}|news|x|y|{a}|{b}|{y}"),
        (
            "QuestionID|Question|DocumentID|DocumentTitle|SentenceID|Sentence|Label",
            "Q{n}|{a}|D{n}|Some long title {n}|D{n}-0|{b}|{y}",
        ),
        ("id|Hypothesis|Premise|lang_abv|language|LABEL", "c{n}f|{b}|{a}|en|English|{y}"),
        ("id|anchor|target|context|score", "3f{n}|{a}|{b}|A47|{y}"),
        ("passage|question|answer", "{b}|{a}|{y}"),
        ("query|document|relevance", "{a}|{b}|{y}"),
        ("source|target|label", "{a}|{b}|{y}"),
        ("text|text|label", "{a}|{b}|{y}"),
        ("text_a|txet_b|label", "{a}|{b}|{y}"),
        ("text_a|text_b|label|label", "{a}|{b}|{y}|{y}"),
        ("text_a|text_b|label|notes", "{a}|{b}|{y}|Checked again on day {n}."),
        ("text_a|text_b|genre|verdict", "{a}|{b}|news|{y}"),
        ("label|english|line_A_ja|line_B_ja", "{y}|Something else {n}.|{a}|{b}"),
        ("Frage|Antwort|Urteil", "{a}|{b}|{y}"),
        ("What they asked|What we found|Is it the same?", "{a}|{b}|{y}"),
        ("|left one|other one|ok", "{n}|{a}|{b}|{y}"),
        ("0|1|2", "{a}|{b}|{y}"),
        ("question|evidence|claim|label", "Who asks {n}?|{a}|{b}|{y}"),
        ("text_a|text_b|clean_text_a|clean_text_b|label", "{a}|{b}|{b}|{a}|{y}"),
        ("sentence1|sentence2|start1|start2|label", "{a}|{b}|{n}|{n}|{y}"),
        ("text_a|text_b|1", "{a}|{b}|{y}"),
        ("question|answer|1", "{a}|{b}|{y}"),
        ("text_a|text_b|topic|ok", "{a}|{b}|3|{y}"),
        ("", "{a}|{b}|{y}"),
        ("", "{y}|{a}|{b}"),
        ("", "{a}|{y}|{b}"),
        ("", "{n}|{a}|{b}|{y}"),
        ("", "{y}|{a}|{b}|{n}"),
        ("", "pair-{n}|{a}|{b}|{y}"),
        ("", "{y}|70{n}|80{n}|{a}|{b}"),
        ("", "main-news|MSRpar|2012test|00{n}4|{y}|{a}|{b}"),
        ("", "2024-03-0{y} 10:00:00|https://example.org/{n}|{a}|{b}|{y}"),
    ],
)
def test_known_layouts(read, names, layout, repeat):
    assert read(laid_out(names, layout, repeat)) == ROWS * repeat


@pytest.mark.parametrize(
    ("names", "layout"),
    [
        ("test_id|question1|question2", "{n}|{a}|{b}"),
        ("index|promptID|genre|sentence1|sentence2", "{n}|6{n}|slate|{a}|{b}"),
        ("Frage|Antwort", "{a}|{b}"),
        ("text_a|text_b|topic|num_words", "{a}|{b}|{y}|7"),
        ("", "{a}|{b}"),
        ("", "{n}|{a}|{b}"),
    ],
)
def test_ids_and_genres_are_not_labels(read, names, layout):
    assert read(laid_out(names, layout)) == UNLABELLED


@pytest.mark.parametrize(
    "rows",
    [
        ROWS[:1],
        [("A cat sat.", "A cat is.", "entailment"), ("It rains.", "It is dry.", "contradiction")],
        [("cat", "dog", "near"), ("sun", "pen", "far"), ("cup", "mug", "near"), ("a", "b", "far")],
        [("question", "answer", "1"), ("cup", "mug", "1"), ("sun", "pen", "0")],
        [("Hello", "Hi", "1"), *ROWS],
        [(f"Question {n}", f"Text {n}", str(n % 2)) for n in range(9)],
        [("Is it open?", "Is it shut?", "maybe"), *ROWS],
        [("Is it open", "Is it shut", None), *ROWS],
        [("你好", "您好", "相似"), ("渡轮几点出发", "可以刷卡吗", "不相似")],
        [("red shoes", "crimson trainers", "exact"), ("red shoes", "blue hat", "irrelevant")],
    ],
)
def test_the_first_row_of_a_file_without_a_header_is_kept(read, rows):
    assert read(text([(a, b, y or "") for a, b, y in rows])) == rows


def test_short_answers_are_texts_beside_a_label(read):
    rows = [("How many legs?", "4", "1"), ("How many wings?", "3", "0")]
    assert read(headed(rows, names=("question", "answer", "label"))) == rows


def test_unknown_names_above_a_few_word_labels(read):
    rows = [(a, b, "entailment" if y == "1" else "neutral") for a, b, y in ROWS]
    assert read(headed(rows, names=("left side", "right side", "outcome"))) == rows


def test_rising_scores_are_not_row_numbers(read):
    rows = [(a, b, y) for (a, b, _), y in zip(ROWS, ["0", "0.8", "3", "4"], strict=True)]
    assert read(text([(y, a, b) for a, b, y in rows])) == rows


def test_the_header_flag(read):
    content = "cat,dog\ncup,mug\n"
    assert read(content, header="yes") == [("cup", "mug", None)]
    assert read(headed(), header="no", label_column="3")[0] == NAMES


def test_extra_source_columns_on_some_rows(read, capsys):
    content = laid_out("", "main|file|2015|00{n}4|{y}|{a}|{b}")
    assert read(content + content.replace("\n", "\tsite one\tsite two\n", 1)) == ROWS * 2
    assert "line 5" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("names", "layout", "words"),
    [
        ("text_a|label", "{a}|{y}", "no column for text_b"),
        ("id|sentence1|label", "p{n}|{a}|{y}", "no column for text_b"),
        ("text_a|genre|label", "{a}|news|{y}", "no column for text_b"),
        ("text_a|colour|label", "{a}|red|{y}", "no column for text_b"),
        ("text_a|label|notes", "{a}|{y}|Checked on day {n}.", "no column for text_b"),
        ("text_b|label", "{b}|{y}", "no column for text_a"),
        ("", "{a}|{y}", "--single_text"),
        ("", "{a}|{b}|A third text, number {n}.|{y}", "--text_a_column"),
        ("one|two|ann|bob", "{a}|{b}|{y}|1", "--label_column"),
        ("text_a|text_b|label|label", "{a}|{b}|{y}|1", "--label_column 3 or 4"),
        ("text_a|text_a|text_b|label", "{a}|{b}|{b}|{y}", "--text_a_column 1 or 2"),
    ],
)
def test_what_is_missing_or_ambiguous_is_refused(refusal, names, layout, words):
    message = refusal(laid_out(names, layout))
    assert "pairs.csv" in message and words in message


def test_flags_take_names_or_positions(read, refusal):
    content = laid_out("One|Two|Three|ann|bob", "{b}|Unused text {n}.|{a}|1|{y}")
    flags = {"text_a_column": "three", "text_b_column": "1"}
    assert read(content, **flags, label_column="bob") == ROWS
    assert read(content, **flags, label_column="none") == UNLABELLED
    assert "'One', 'Two'" in refusal(content, text_a_column="Four")
    assert "no column '6'" in refusal(content, **flags, label_column="6")
    assert "same column" in refusal(content, **flags, label_column="One")
    assert read(headed(), text_a_column="text_b") == [(b, a, y) for a, b, y in ROWS]


@pytest.mark.parametrize(
    ("names", "layout", "settings"),
    [
        ("text|label", "{a}|{y}", {}),
        ("idx|Sentence|label", "{n}|{a}|{y}", {}),
        ("text|label|username", "{a}|{y}|Some Name{n}", {}),
        ("sentiment|review|lang", "{y}|{a}|en", {}),
        ("", "{a}|{y}", {"single_text": True}),
        ("text_a|text_b|label", "{a}|{b}|{y}", {"single_text": True}),
        ("title|text|label", "{b}|{a}|{y}", {"single_text": True}),
    ],
)
def test_single_texts(read, names, layout, settings):
    assert read(laid_out(names, layout), **settings) == [(a, None, y) for a, _, y in ROWS]


def test_a_list_of_single_texts_keeps_its_commas(read):
    texts = ["Well, it works.", "Slow, but good.", "No, thanks."]
    expected = [(each, None, None) for each in texts]
    assert read("\n".join(["text", *texts])) == expected
    assert read("\n".join(texts), single_text=True) == expected


def test_query_ids(write):
    def queries(names, **settings):
        path = write(laid_out(names, "q{y}|{a}|{b}|{y}"))
        return read_pairs(path, Reading(**settings)).queries

    assert queries("QID|text_a|text_b|label") == ["q1", "q0", "q1", "q0"]
    assert queries("batch|text_a|text_b|label") is None
    assert queries("batch|text_a|text_b|label", query_column="batch") == ["q1", "q0", "q1", "q0"]


def test_unused_text_is_named(read, capsys):
    read(laid_out("query|title|body|label", "{a}|A title {n}|{b}|{y}"))
    assert "Unused columns: 'title' (a third text; see --context_column" in capsys.readouterr().err


def test_numbered_columns_with_word_labels(read):
    rows = [(a, b, "agree" if y == "1" else "disagree") for a, b, y in ROWS * 6]
    assert read(headed(rows, names="012")) == rows


def test_a_column_of_splits_is_named_and_is_no_label(read, capsys):
    rows = [(a, b, split) for (a, b, _), split in zip(ROWS, ["train", "test"] * 2, strict=True)]
    assert read(headed(rows, names=("text_a", "text_b", "part"))) == UNLABELLED
    assert "'part' (not used to split the rows" in capsys.readouterr().err
