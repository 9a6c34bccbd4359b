import pytest
from pair_rows import ROWS, headed, labelled, text

from pairtune.compat import schema_of_flags
from pairtune.data.read import read_pairs, stream_rows
from pairtune.data.schema import Schema
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits
from pairtune.tasks import kind_of
from pairtune.utils.errors import PairtuneError

A, B, Y = map(list, zip(*ROWS, strict=True))
BODIES = [f"A long body of number {n}." for n in range(len(A))]
SWAP = {"text_a_column": "2", "text_b_column": "1"}


def table(**columns):
    return text([list(columns), *zip(*columns.values(), strict=True)])


@pytest.fixture
def again(write):
    """Read `other` as a model trained on `train` would, in all three ways, which must agree."""

    def again(train, other, flags=None, task="auto", **settings):
        known = train
        if isinstance(train, str):
            options = Reading(**flags or {})
            found = read_splits(write(train), options, hold_out=False, kind=kind_of(task))
            known = Schema.model_validate_json(found.train.take([0]).schema.model_dump_json())
        path, options = write(other, "other.csv"), Reading(**settings)
        whole = read_pairs(path, options, schema=known)
        split = read_splits(path, options, hold_out=False, schema=known).train
        chunk = next(stream_rows(path, options, schema=known)).pairs
        assert whole.digest == split.digest and whole.text_digest == chunk.text_digest
        return whole.text_a, whole.text_b, whole.labels

    return again


def test_the_same_column_is_read_again_unless_a_flag_says_otherwise(again, capsys):
    train, flags = table(query=A, title=B, body=BODIES, label=Y), {"text_b_column": "title"}
    assert again(train, table(body=BODIES, label=Y, Title=B, query=A), flags) == (A, B, Y)
    assert again(train, train, flags, text_b_column="body") == (A, BODIES, Y)
    assert again(train, headed(), flags) == (A, B, Y)
    said = capsys.readouterr().err
    assert "trained on 'title'" in said and "Warning" not in said
    with pytest.raises(PairtuneError, match="no column 'title', which the model was trained on"):
        again(train, table(query=A, body=BODIES, label=Y), flags)


@pytest.mark.parametrize("content", [headed(), text(ROWS)])
def test_swapped_positions_stay_swapped(again, content):
    assert again(content, content, SWAP) == (B, A, Y)
    assert again(schema_of_flags(SWAP), content) == (B, A, Y)
    assert again(content, text(list(zip(A, B, strict=True))), SWAP)[:2] == (B, A)


def test_positions_give_way_to_the_names_of_another_layout(again):
    wide = table(remark=BODIES, text_a=A, text_b=B, label=Y)
    assert again(schema_of_flags(SWAP), wide) == (A, B, Y)


def test_single_texts_minus_one_and_codes_are_remembered(again):
    assert again(table(review=B, label=Y), table(title=A, review=B, label=Y)) == (B, None, Y)
    assert again(headed(labelled(["-1", "1"])), headed(labelled(["-1"])))[2] == ["-1"]
    codes = headed(labelled(["1.10", "1.2"]))
    assert again(codes, codes, task="classification")[2] == ["1.10", "1.2"]


def test_keys_of_later_versions_are_ignored():
    assert Schema.model_validate({"new": 1}) == Schema()
