import copy
import json
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from token_helpers import BERT, make_pairs, sequences, tokenizer_of

from pairtune.data.tokens import encode as encoding
from pairtune.data.tokens.encode import Encoder, encode
from pairtune.data.tokens.lengths import choose_limits
from pairtune.data.tokens.sequences import Limits
from pairtune.data.tokens.words import by_words

pytestmark = pytest.mark.downloads

ROBERTA = "FacebookAI/roberta-base"
NAMES = [
    BERT,
    ROBERTA,
    "distilbert/distilbert-base-uncased",
    "cross-encoder/nli-deberta-v3-base",
    "sentence-transformers/all-MiniLM-L6-v2",
]
PLAIN = ["the", "Cat", "unbelievably", "it's", "'s", "12", ".", "(a)", "``", "Ünï", "Ёж", "“so”"]
ODD = ["", " ", "\n", "\t", "\0", "\xa0", "\u0301", "´", "中文", "😀", "▁", "Σ", "x" * 120]
SPECIAL = ["[SEP]", "[MASK]", "<mask>", "</s>", "[unk]"]
TEXTS = st.one_of(
    st.lists(st.sampled_from(PLAIN), max_size=20).map(" ".join),
    st.lists(st.sampled_from(PLAIN + ODD + SPECIAL), max_size=12).map(" ".join),
    st.text(max_size=20),
)


def assert_as_the_tokenizer(tokenizer, reference, a, b, max_length):
    expected = reference(a, b, truncation="longest_first", max_length=max_length)
    zeros = [[0] * len(ids) for ids in expected["input_ids"]]
    cut = sum(len(ids) > max_length for ids in reference(a, b)["input_ids"])
    for texts_before_the_word_cache in (0, 10**9):
        with mock.patch.object(encoding, "_TEXTS_FOR_WORDS", texts_before_the_word_cache):
            tokens = encode(make_pairs(a, b), tokenizer, Limits(max_length))
        assert sequences(tokens) == expected["input_ids"]
        assert sequences(tokens, "segments") == expected.get("token_type_ids", zeros)
        assert tokens.cut == cut


@pytest.fixture(scope="module", params=NAMES)
def twins(request):
    tokenizer = tokenizer_of(request.param)
    return tokenizer, copy.deepcopy(tokenizer)


@pytest.mark.slow
@settings(max_examples=60)
@given(rows=st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=8), length=st.integers(6, 48))
def test_ids_and_segments_equal_the_tokenizers_own(twins, rows, length):
    a, b = map(list, zip(*rows, strict=True))
    assert_as_the_tokenizer(*twins, a, b, length)
    assert_as_the_tokenizer(*twins, a, None, length)


@pytest.mark.parametrize("length", [8, 9])
def test_every_way_of_sharing_the_room(twins, length):
    sizes = [(m, n) for m in range(13) for n in range(13)]
    a, b = [" ".join(["cat"] * m) for m, _ in sizes], [" ".join(["dog"] * n) for _, n in sizes]
    assert_as_the_tokenizer(*twins, a, b, length)


@pytest.mark.slow
def test_huge_cells(twins):
    long, longer = " ".join(["some words"] * 5000), "other words, " * 5000
    assert_as_the_tokenizer(*twins, [long, "short", longer], ["short", longer, long], 512)


@pytest.fixture(scope="module", params=["right", "left"])
def sided(twins, request):
    tokenizer = copy.deepcopy(twins[0])
    tokenizer.truncation_side = request.param
    return tokenizer, copy.deepcopy(tokenizer)


@pytest.mark.slow
@settings(max_examples=40)
@given(texts=st.lists(st.lists(TEXTS, max_size=6).map(" ".join), min_size=2, max_size=2))
def test_reading_in_pieces_changes_nothing(sided, texts):
    with pytest.MonkeyPatch.context() as patch:
        for name, size in {"_FIRST_PIECE": 7, "_LARGEST_PIECE": 28, "_CONTEXT": 16}.items():
            patch.setattr(encoding, name, size)
        for length in (12, 13, 400):
            assert_as_the_tokenizer(*sided, texts, texts[::-1], length)


@pytest.mark.slow
@pytest.mark.parametrize("run", ["!", "x", " ", "中文", "😀"])
def test_a_run_longer_than_any_piece(sided, run, monkeypatch):
    if run == "x" and "##x" not in sided[0].get_vocab():
        run = "x,"  # BPE and Unigram may split so long a word otherwise, given only a part of it.
    monkeypatch.setattr(encoding, "_FIRST_PIECE", 512)
    monkeypatch.setattr(encoding, "_LONGEST_WORD", 512)
    assert_as_the_tokenizer(*sided, [f"one two {run * 4096} three four"], None, 7)


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_huge_cell_is_read_only_as_far_as_it_is_used(monkeypatch, side):
    tokenizer, read, piece = copy.deepcopy(tokenizer_of(BERT)), [], Encoder._piece
    tokenizer.truncation_side = side
    monkeypatch.setattr(
        Encoder, "_piece", lambda *args: read.append(args[3] - args[2]) or piece(*args)
    )
    pairs = make_pairs(["!" * 5_000_000] * 2, ["cat", "cat " * 600])
    limits = choose_limits(pairs, tokenizer, 512)
    tokens = encode(pairs, tokenizer, limits)
    expected = tokenizer(["!" * 700] * 2, pairs.text_b, truncation=True, max_length=512)
    assert (sequences(tokens), tokens.cut) == (expected["input_ids"], 2)
    assert sum(read) < 50_000


def test_a_lone_surrogate_is_read_as_a_replacement_character(twins):
    tokens = encode(make_pairs(["a \ud83d b"], ["c"]), twins[0], Limits(32))
    assert sequences(tokens) == twins[1](["a \ufffd b"], ["c"])["input_ids"]


def test_the_users_tokenizer_is_left_as_it_was(twins):
    before = twins[0].backend_tokenizer.to_str()
    encode(make_pairs(["one two three"], ["four"]), twins[0], Limits(6))
    assert twins[0].backend_tokenizer.to_str() == before


def test_a_tokenizer_that_changes_is_followed():
    tokenizer = copy.deepcopy(tokenizer_of(BERT))
    a, b = ["we love new york in may", "zorbling"], ["one two three four five six", "x"]
    assert_as_the_tokenizer(tokenizer, tokenizer, a, b, 12)
    tokenizer.add_tokens(["zorbling"])
    assert_as_the_tokenizer(tokenizer, tokenizer, a, b, 12)
    tokenizer.add_tokens(["new york"])
    assert_as_the_tokenizer(tokenizer, tokenizer, a, b, 12)
    tokenizer.truncation_side = "left"
    assert_as_the_tokenizer(tokenizer, tokenizer, a, b, 12)


def test_special_tokens_at_the_end_as_in_xlnet():
    from transformers import XLNetTokenizer

    pieces = ["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "▁", "▁a", "▁cat", "s"]
    tokenizer = XLNetTokenizer(vocab=[(piece, -1.0) for piece in pieces])
    assert_as_the_tokenizer(tokenizer, tokenizer, ["a cat", "cats a a a"], ["cats", "a a a"], 8)


@pytest.mark.parametrize("length", [8, 9])
def test_a_tokenizer_written_in_python(tmp_path, monkeypatch, length):
    from transformers import BertJapaneseTokenizer

    monkeypatch.setattr(encoding, "_FIRST_PIECE", 10)
    vocab = tmp_path / "vocab.txt"
    vocab.write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ncat\ndog\n")
    tokenizer = BertJapaneseTokenizer(str(vocab))
    assert not tokenizer.is_fast
    sizes = [(m, n) for m in range(1, 9) for n in range(1, 9)]
    a, b = ["cat " * m for m, _ in sizes], ["dog " * n for _, n in sizes]
    assert_as_the_tokenizer(tokenizer, tokenizer, a, b, length)


def test_chunks_change_nothing(monkeypatch):
    monkeypatch.setattr(encoding, "_CHUNK_ROWS", 7)
    monkeypatch.setattr(encoding, "_CHUNK_CHARACTERS", 100)
    a, b = [f"row {n} " * (n % 20) for n in range(60)], [json.dumps([n]) for n in range(60)]
    assert_as_the_tokenizer(tokenizer_of(BERT), copy.deepcopy(tokenizer_of(BERT)), a, b, 24)


def test_side_limits_keep_the_special_tokens():
    tokenizer = tokenizer_of(BERT)
    pairs = make_pairs(["cat " * 50, "cat"], ["dog " * 900, "dog " * 900])
    tokens = encode(pairs, tokenizer, Limits(512, 20, 489))
    cls, sep, cat, dog = tokenizer.convert_tokens_to_ids(["[CLS]", "[SEP]", "cat", "dog"])
    assert sequences(tokens) == [[cls, *[cat] * n, sep, *[dog] * 489, sep] for n in (20, 1)]
    assert sequences(tokens, "segments")[0] == [0] * 22 + [1] * 490
    assert tokens.cut == 2


def test_texts_apart_alternate_and_are_cut_alone(twins):
    a, b = ["one two three four five", "six"], ["seven", "eight"]
    tokens = encode(make_pairs(a, b), twins[0], Limits(5, apart=True))
    expected = twins[1]([a[0], b[0], a[1], b[1]], truncation=True, max_length=5)
    assert sequences(tokens) == expected["input_ids"]
    assert (len(tokens), tokens.per_row, tokens.cut, tokens.segments.any()) == (2, 2, 1, False)


def test_unknown_tokens_are_counted():
    assert encode(make_pairs(["a 😀 b 😀"], ["😀"]), tokenizer_of(BERT), Limits(32)).unknown == 3


def test_no_rows():
    tokens = encode(make_pairs([], []), tokenizer_of(BERT), Limits(32, apart=True))
    assert tokens.lengths.shape == (0, 2)


@pytest.mark.slow
def test_the_usual_tokenizers_see_each_word_once(twins):
    seen = []

    def tokenize(texts):
        seen.extend(texts)
        return [
            np.array(twins[1].encode(text, add_special_tokens=False), np.int32) for text in texts
        ]

    quicker = by_words(tokenize, twins[1].backend_tokenizer.to_str())
    seen.clear()
    quicker(["one zebra two zebra", "one yak two zebra"])
    assert sorted(map(str.strip, seen)) == ["one", "two", "yak", "zebra"]
