"""Naming a run folder, claiming it, and never destroying what it holds unasked."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pairtune.config import Config
from pairtune.models.record import BEST, RECORD, DamagedRecord, locate, read_record
from pairtune.training.checkpoints import STATE, whole_states
from pairtune.utils.console import warn
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import PARTIAL, writing
from pairtune.utils.memory import size

REPORT = "report.html"
PREDICTIONS = "test_predictions.csv"
TRIALS = "search.json"
WINNER = "search.toml"
TENSORBOARD = "tensorboard"
# In the order in which --overwrite removes them.
_OURS = (STATE, TRIALS, WINNER, BEST, REPORT, PREDICTIONS, TENSORBOARD, RECORD)


def name_folder(config: Config, source: str | None) -> Path:
    """--output_dir, or a new folder in models/; to resume or overwrite, this data's newest."""
    if config.output_dir is not None:
        return Path(config.output_dir).expanduser()
    name = re.sub(r"[^\w-]+", "-", Path(source or "run").name.partition(".")[0]) or "run"
    taken = {
        int(match[1] or 1): path
        for path in Path("models").glob(f"{name}*")
        if (match := re.fullmatch(rf"{name}(?:-(\d+))?", path.name))
    }
    own = [number for number, path in taken.items() if _trained_on(path, source)]
    if own and (config.resume or (config.overwrite and source)):
        return taken[max(own)]
    return Path("models", f"{name}-{max(taken) + 1}" if taken else name)


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold the folder against other runs. The system lets go of it if this process dies."""
    with writing(folder):
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        with writing(folder), suppress(NotImplementedError):  # Some network drives have no locks.
            try:
                lock.acquire()
            except Timeout:
                raise PairtuneError(
                    f"Another run is using {folder}. Wait for it, or choose another --output_dir."
                ) from None
        yield
    finally:
        unused = lock.is_locked and made and not _ours(folder)
        lock.release()
        if unused:  # A refused run leaves nothing behind.
            with suppress(OSError):
                (folder / ".lock").unlink(missing_ok=True)
                for path in made:
                    path.rmdir()


def earlier_record(folder: Path, config: Config) -> dict[str, Any] | None:
    """The record of the run to continue, if there is one. Refuses to overwrite unasked."""
    found = _ours(folder)
    if config.overwrite and config.resume:
        raise PairtuneError("--resume and --overwrite contradict each other. Pass one of them.")
    if found and not _is_a_run(folder):
        raise PairtuneError(
            f"{folder} is not a pairtune run, but has its own {found[0].name}, which a run would "
            "replace. Choose another --output_dir."
        )
    if config.overwrite and config.model:
        source = Path(locate(config.model).model).resolve()
        if any(source.is_relative_to(path.resolve()) for path in found):
            raise PairtuneError(
                f"--overwrite would delete --model {config.model}. Choose another --output_dir."
            )
    if not found or config.overwrite:
        return None
    if not config.resume:
        raise PairtuneError(
            f"{folder} already holds a run ({found[-1].name}). Pass --resume to continue it, "
            "--overwrite to replace it, or choose another --output_dir."
        )
    try:
        return read_record(folder)
    except DamagedRecord:
        for place in (folder, *_seed_folders(folder)):
            for _, facts in whole_states(place, report=False):
                warn(f"{folder / RECORD} is missing or damaged. Using the saved state's copy.")
                return facts["run"]
        raise PairtuneError(
            f"{folder / RECORD} is missing or damaged, and there is no saved state, so this run "
            "cannot resume. Choose another --output_dir, or pass --overwrite."
        ) from None


def require_space(folder: Path, needed: int) -> None:
    """What the folder already holds counts as room, since it is replaced."""
    held = sum(
        file.stat().st_size for path in _ours(folder) for file in path.rglob("*.safetensors")
    )
    if (free := shutil.disk_usage(folder).free) + held < needed:
        raise PairtuneError(
            f"This run needs {size(needed)} in {folder} for its models and saved states, but the "
            f"disk has only {size(free)} free. Free some space, or choose another --output_dir."
        )


def tidy(folder: Path, *, everything: bool) -> None:
    """Remove what interrupted writes left behind, and on request the earlier run."""
    places = [folder, *(path for each in _ours(folder) for path in (each, *each.glob("*/")))]
    # safetensors makes a temporary file of its own.
    doomed = [path for place in places for path in place.glob(f".*{PARTIAL}")]
    doomed += [path for place in places[1:] for path in place.glob(".tmp*")]
    with writing(folder):
        for path in doomed + (_ours(folder) if everything else []):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)


def _ours(folder: Path) -> list[Path]:
    return [*_seed_folders(folder), *(folder / name for name in _OURS if (folder / name).exists())]


def _seed_folders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("seed-*/") if path.name[5:].isdigit())


def _is_a_run(folder: Path) -> bool:
    """Even a damaged run shows that it is ours in one of these."""
    for path, sign in ((RECORD, b'"format_version"'), (f"{BEST}/config.json", b'"pairtune"')):
        with suppress(OSError):
            if sign in (folder / path).read_bytes():
                return True
    return any(folder.glob(f"{STATE}/step-*.safetensors")) or any(
        map(_is_a_run, _seed_folders(folder))
    )


def _trained_on(folder: Path, source: str | None) -> bool:
    try:
        return read_record(folder)["data_dir"] == source
    except PairtuneError:
        return False
