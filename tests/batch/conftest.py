import pandas as pd
import pytest
from runs import Killed
from tiny import made_up_rows, save_random_model

import pairtune
from pairtune.inference.predictor import Predictor


@pytest.fixture(scope="package")
def classifier(tmp_path_factory):
    return save_random_model(tmp_path_factory.mktemp("classifier"), head=True)


@pytest.fixture(scope="package")
def ranker(random_bert, tmp_path_factory):
    from tiny import write_data

    home = tmp_path_factory.mktemp("ranker")
    data = write_data(home / "data", "ranking")
    settings = {"model": random_bert, "task": "ranking", "epochs": 1, "device": "cpu"}
    return pairtune.train(data, output_dir=home / "run", **settings).output_dir


@pytest.fixture
def rows():
    """Each query has rows in every piece."""
    frame = pd.DataFrame(made_up_rows(60, seed=3), columns=["text_a", "text_b", "label"])
    frame = frame.drop(columns="label")
    return frame.assign(query_id=[f"q{at % 7}" for at in range(60)])


@pytest.fixture
def folder(rows, tmp_path):
    """The rows as three files."""
    (tmp_path / "in").mkdir()
    for number in range(3):
        rows[20 * number : 20 * number + 20].to_csv(tmp_path / f"in/{number}.csv", index=False)
    return tmp_path / "in"


@pytest.fixture
def scored(monkeypatch):
    """The sizes of the blocks that the model is given. It dies after `scored.limit` of them."""

    class Sizes(list):
        limit = None

    sizes, real = Sizes(), Predictor.answers

    def answers(self, pairs, **rest):
        if len(sizes) == sizes.limit:
            sizes.limit = None
            raise Killed
        sizes.append(len(pairs))
        return real(self, pairs, **rest)

    monkeypatch.setattr(Predictor, "answers", answers)
    return sizes
