"""The names of the files in a run folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pairtune.config import Config
from pairtune.models.format import WEIGHTS
from pairtune.utils.files import replacing

RECORD = "run.json"
SETTINGS = "config.toml"
SETTINGS_COMMENT = "To repeat this run: pairtune train --config config.toml"
"""The first line of that file, which tells it from a config.toml of the user's own."""
BEST = "best"
CARD = "README.md"
STATE = "state"
REPORT = "report.html"
PREDICTIONS = {"dev": "dev_predictions.csv", "test": "test_predictions.csv"}
OUT_OF_FOLD_PREDICTIONS = "out_of_fold.csv"
KEYS = "row_keys.npz"
OUTPUTS = "outputs.npz"
TEACHER_OUTPUTS = "teacher.npz"
TRIALS = "search.json"
WINNER = "search.toml"
TENSORBOARD = "tensorboard"
EVENTS = ".pairtune"
"""How the names of our files in tensorboard/ end."""

_MODEL_FILES = (
    *(WEIGHTS, "config.json", CARD, "tokenizer.json", "tokenizer_config.json"),
    *("special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "vocab.txt"),
    *("vocab.json", "merges.txt", "bpe.codes", "spm.model", "spiece.model"),
    *("sentencepiece.bpe.model", "tokenizer.model"),
    *("modules.json", "sentence_bert_config.json", "1_Pooling/config.json"),
)


def member_folders(run_folder: Path, config: Config) -> list[Path]:
    """Where a run of several seeds or folds keeps each, laid out as a run of its own."""
    if config.folds:
        return [run_folder / f"fold-{number + 1}" for number in range(config.folds)]
    seeds = range(config.seed, config.seed + config.seeds) if config.seeds > 1 else ()
    return [run_folder / f"seed-{seed}" for seed in seeds]


def folders_named_as_members(run_folder: Path) -> list[Path]:
    """Those that may be of a seed or a fold, where the run's settings are not known."""
    found = sorted([*run_folder.glob("seed-*/"), *run_folder.glob("fold-*/")])
    return [path for path in found if path.name.partition("-")[2].isdecimal()]


def model_files(run_folder: Path) -> list[Path]:
    """Every file that a saved model may have in best/."""
    return [run_folder / BEST / name for name in _MODEL_FILES]


def has_model(run_folder: Path) -> bool:
    """Whether a model has been saved. best/ itself may be there for files of the user's own."""
    return any((run_folder / BEST / name).exists() for name in ("config.json", WEIGHTS))


def state_files(run_folder: Path) -> list[Path]:
    """The states to resume from, newest first."""
    return sorted((run_folder / STATE).glob("step-*-epoch-*.safetensors"), reverse=True)


@contextmanager
def updating_best(run_folder: Path) -> Iterator[Path]:
    """Yield where to write best/. At first it appears whole; after that, a file at a time."""
    best = run_folder / BEST
    if best.exists():
        yield best
    else:
        with replacing(best) as place:
            yield place
