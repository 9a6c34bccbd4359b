"""How the models of earlier releases read long rows, and how their pickles open."""

from pathlib import Path

import pytest

import pairtune
from pairtune import compat
from pairtune.inference.predictor import Predictor
from pairtune.models.spec import Spec


@pytest.mark.parametrize(
    ("stored", "rule"),
    [
        ({"max_length": 128}, "aligned"),
        ({"max_length": 128, "window_rule": "best"}, "best"),
        ({"max_length": 512}, "best"),
        ({"max_length": 64}, "best"),
        ({"max_length": 128, "task": "multilabel", "single_text": True}, "best"),
        ({"max_length": 512, "task": "multilabel", "single_text": True}, "mean"),
    ],
)
def test_only_a_model_that_learnt_from_short_rows_takes_todays_rule(stored, rule):
    spec = Spec(**compat.migrate_spec({"task": "classification", "labels": ["0", "1"]} | stored))
    assert spec.rule == rule
    assert Spec(**compat.migrate_spec(spec.model_dump())).rule == rule


def test_a_pickled_model_that_held_its_back_ends_itself_opens():
    model = pairtune.load(Path(__file__).parents[1] / "format_2" / "windows")
    old = Predictor.__new__(Predictor)
    old.__setstate__(model.scorer.__getstate__() | {"other_task": None})
    pairs = [("bus", "apple pear " * 30)]
    assert old.predict_proba(pairs) == pytest.approx(model.predict_proba(pairs))
