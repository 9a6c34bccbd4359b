"""--corrections: a file's labels replace those of the same pairs."""

import pytest

from pairtune import PairtuneError
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits

HEADER = "text_a,text_b,label\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "train.csv").write_text(HEADER + "a b,c d,yes\ne f,g h,no\na b,c d,yes\n")
    (tmp_path / "dev.csv").write_text(HEADER + "i j,k l,yes\nm n,o p,no\n")

    def read(rows):
        (tmp_path / "mended.csv").write_text(HEADER + rows)
        return read_splits(tmp_path, Reading(corrections=str(tmp_path / "mended.csv")))

    return read


def test_the_last_correction_replaces_every_copy_whatever_its_case(read):
    splits = read("a b,c d,yes\nA  B,c d,No\ne f,g h,\n")
    assert splits.train.labels == ["no", "no", "no"] and splits.dev.labels == ["yes", "no"]


def test_other_rows_join_train_unless_they_are_held_out(read):
    splits = read("i j,k l,no\no p,m n,yes\nq r,s t,yes\n")
    assert splits.dev.labels == ["no", "no"]
    assert splits.train.text_a == ["a b", "e f", "a b", "q r"]
    assert splits.train.where(3).endswith("mended.csv, line 4")


def test_a_label_that_the_data_lacks_is_refused_with_its_line(read):
    with pytest.raises(PairtuneError, match=r"mended\.csv, line 3: the label 'yse'"):
        read("a b,c d,no\ne f,g h,yse\n")
