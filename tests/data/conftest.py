import pytest

from pairtune.data.read import read_pairs
from pairtune.data.settings import Reading
from pairtune.utils.errors import PairtuneError


@pytest.fixture
def write(tmp_path):
    def write(content, name="pairs.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    """The (text_a, text_b, label) rows of a file's content, a path or a table."""

    def read(source, **settings):
        source = write(source) if isinstance(source, str | bytes) else source
        pairs = read_pairs(source, Reading(**settings))
        seconds = pairs.text_b or [None] * len(pairs)
        return list(zip(pairs.text_a, seconds, pairs.labels, strict=True))

    return read


@pytest.fixture
def refusal(read):
    def refusal(source, **settings):
        with pytest.raises(PairtuneError) as caught:
            read(source, **settings)
        return str(caught.value)

    return refusal
