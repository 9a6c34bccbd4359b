import pytest
from runs import results_of, trainer_for
from tiny import write_data


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def train(random_bert, data):
    return trainer_for(random_bert, data)


@pytest.fixture(scope="session")
def unbroken(train, tmp_path_factory):
    return results_of(train(tmp_path_factory.mktemp("unbroken")).output_dir)
