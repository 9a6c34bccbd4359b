"""The small data set that comes with pairtune."""

from pathlib import Path

from pairtune.utils.errors import PairtuneError


def sample_folder() -> Path:
    """Inside the package once it is built; data/sample in a checkout."""
    here = Path(__file__).resolve().parent
    for folder in (here / "sample", here.parent.parent / "data" / "sample"):
        if (folder / "train.csv").is_file():
            return folder
    raise PairtuneError(
        "The sample set is missing from this installation. Install pairtune again, or pass "
        "--data_dir with your own data."
    )
