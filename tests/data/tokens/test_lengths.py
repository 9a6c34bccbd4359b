import pytest
from token_helpers import BERT, make_pairs, tokenizer_of

from pairtune import PairtuneError
from pairtune.data.tokens import lengths
from pairtune.data.tokens.lengths import choose_limits
from pairtune.data.tokens.sequences import Limits

pytestmark = pytest.mark.downloads


def pairs_of(*lengths):
    return make_pairs(["cat " * a for a, _ in lengths], ["dog " * b for _, b in lengths])


def choose(pairs, limit=512, **given):
    return choose_limits(pairs, tokenizer_of(BERT), limit, **given)


@pytest.mark.parametrize(
    ("lengths", "limit", "given", "expected"),
    [
        ((5, 5), 512, {}, 128),
        ((5, 5), 64, {}, 64),
        ((100, 57), 512, {}, 160),
        ((100, 58), 512, {}, 192),
        ((100, 900), 512, {}, 512),
        ((100, 900), 8192, {}, 512),
        ((100, 900), None, {}, 512),
        ((100, 150), 512, {"apart": True}, 160),
        ((5, 5), 512, {"max_length": 20}, 20),
        ((5, 5), 512, {"max_length_a": 20, "max_length_b": 489}, 512),
        ((5, 5), 512, {"max_length_a": 20, "max_length_b": 489, "apart": True}, 491),
        ((5, 5), 512, {"max_length_b": 300}, 320),
        ((5, 900), 512, {"max_length_a": 20}, 512),
        ((5, 5), 8192, {"max_length_b": 2000}, 2016),
    ],
)
def test_max_length(lengths, limit, given, expected):
    assert choose(pairs_of(lengths), limit, **given).max_length == expected


def test_a_rare_long_row_is_not_provided_for_and_the_choice_is_printed(capsys):
    assert choose(pairs_of(*[(70, 70)] * 999, (400, 400))) == Limits(160)
    assert "max_length is 160" in capsys.readouterr().err


@pytest.mark.parametrize(("words", "figure"), [(900, "1,003"), (90_000, "over 2,048")])
def test_the_note_says_what_long_rows_would_take(words, figure, capsys):
    assert choose(pairs_of((100, words))).max_length == 512
    assert f"would take {figure} tokens" in capsys.readouterr().err


def test_the_sample_reaches_the_whole_file_and_every_phase(monkeypatch):
    monkeypatch.setattr(lengths, "_SAMPLE_ROWS", 100)
    assert choose(pairs_of(*[(1, 1)] * 900, *[(1, 1), (99, 99)] * 50)).max_length == 224


def test_single_texts():
    assert choose(make_pairs(["cat " * 158])).max_length == 160
    assert choose(make_pairs(["cat"]), max_length_a=30).max_length == 32
    with pytest.raises(PairtuneError, match="--max_length_b .* single texts"):
        choose(make_pairs(["cat"]), max_length_b=30)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"max_length": 513}, "--max_length 513 .* limit of 512"),
        ({"max_length": 4}, "no room for text"),
        ({"max_length_a": 20, "max_length_b": 490}, "--max_length_b 490.* 513 .* limit of 512"),
        ({"max_length_a": 509}, "--max_length_a 509.* limit of 512"),
        ({"max_length": 64, "max_length_b": 600}, "--max_length_b 600.* limit of 512"),
    ],
)
def test_lengths_that_cannot_work_are_refused(given, message):
    with pytest.raises(PairtuneError, match=message):
        choose(pairs_of((5, 5)), **given)
