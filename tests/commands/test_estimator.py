import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from tiny import TINY_BERT, made_up_rows

from pairtune import Config, PairClassifier, PairRegressor, PairtuneError

pytestmark = pytest.mark.slow

FRAME = pd.DataFrame(made_up_rows(90, "three"), columns=["a", "b", "label"])
X = FRAME[["a", "b"]]


@pytest.fixture
def estimator(random_bert):
    return PairClassifier(random_bert, epochs=8, batch_size=8, learning_rate=3e-3, device="cpu")


def test_parameters_are_configs_fields():
    parameters = clone(PairClassifier()).get_params()
    del parameters["verbose"]
    assert Config(**parameters) == Config()


@pytest.mark.parametrize("values", [np.int8([-1, 10, 2]), np.array(["yes", "Yes ", ""])])
def test_labels_come_back_as_they_were_given(estimator, values):
    y = values[pd.factorize(FRAME.label)[0]]
    predicted = estimator.fit(X, y).predict(X)
    assert predicted.dtype == y.dtype and (predicted == y).mean() > 0.9
    assert list(estimator.classes_) == sorted(values)
    chances = estimator.predict_proba(X.to_numpy())
    np.testing.assert_array_equal(estimator.predict_proba(FRAME[["b", "label", "a"]]), chances)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(estimator)).predict_proba(X), chances)


def test_model_selection_works_and_leaves_nothing(estimator, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    capsys.readouterr()
    y = FRAME.label == "fruit"
    assert cross_val_score(estimator, list(FRAME.b), y, cv=2, scoring="roc_auc").min() > 0.8
    search = GridSearchCV(estimator, {"learning_rate": [1e-9, 3e-3]}, cv=2, refit=False)
    assert search.fit(X, FRAME.label).best_params_ == {"learning_rate": 3e-3}
    assert not list(tmp_path.glob("pairtune*")) and not (tmp_path / "models").exists()
    assert capsys.readouterr().out == ""


def test_misuse_is_named(estimator):
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    for given, y, message in [
        (FRAME, FRAME.label, "3 columns"),
        (X, FRAME.label[:5], "y has 5"),
        (X, [None, *FRAME.label[1:]], r"y\[0\] is missing"),
    ]:
        with pytest.raises(PairtuneError, match=message):
            estimator.fit(given, y)


def test_the_regressor_predicts_on_the_scale_of_y_and_survives_a_pickle():
    rows = made_up_rows(96, "regression")
    X, y = [row[:2] for row in rows], [row[2] - 141 for row in rows]
    model = PairRegressor(TINY_BERT, epochs=4, batch_size=8, device="cpu").fit(X, y)
    assert model.score(X, y) > 0.7
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    with pytest.raises(PairtuneError, match=r"y\[0\] is 'high'"):
        model.fit(X, ["high"] * 96)


def test_sample_weight_decides_between_labels_that_disagree(random_bert):
    X = [row[:2] for row in made_up_rows(96)]
    model, y = (
        PairClassifier(random_bert, epochs=1, batch_size=8, learning_rate=1e-2),
        np.arange(96) % 2,
    )
    for favoured in (0, 1):
        model.fit(X, y, sample_weight=np.where(y == favoured, 50, 1))
        assert set(model.predict(X)) == {favoured}
    for weights, message in [([1], "has 1"), ([-1] * 96, "negative"), ([np.nan] * 96, "finite")]:
        with pytest.raises(PairtuneError, match=message):
            model.fit(X, y, sample_weight=weights)
