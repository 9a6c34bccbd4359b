"""Claiming a run folder, and deciding whether the run in it may be continued."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields, replace
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pairtune.config import Config, _Hardware
from pairtune.data._pairs import Splits
from pairtune.models._folders import BEST, RECORD, DamagedRecord, read_record
from pairtune.training._store import STATE, whole_states
from pairtune.utils._console import warn
from pairtune.utils._errors import PairtuneError
from pairtune.utils._files import PARTIAL, writing
from pairtune.utils._memory import size

REPORT = "report.html"
PREDICTIONS = "test_predictions.csv"
TRIALS = "search.json"
WINNER = "search.toml"
TENSORBOARD = "tensorboard"
# In the order in which --overwrite removes them.
_OURS = (STATE, "seed-[0-9]*", TRIALS, WINNER, BEST, REPORT, PREDICTIONS, TENSORBOARD, RECORD)
# These may change when a run resumes: the next machine may differ, and data goes by its content.
_FREE = {
    *(each.name for each in fields(_Hardware)),
    *("data_dir", "output_dir", "resume", "overwrite", "save_steps", "rebuild_cache"),
    "tensorboard",
}


def name_folder(config: Config) -> Path:
    """--output_dir, or else a new folder in models/; with --resume, the newest one there."""
    if config.output_dir is not None:
        return Path(config.output_dir).expanduser()
    source = str(config.data_dir or "sample")
    name = Path(source).name if source.startswith("hf:") else Path(source).resolve().name
    name = re.sub(r"[^\w-]+", "-", name.partition(".")[0]) or "run"
    paths = (Path("models", name if n == 1 else f"{name}-{n}") for n in count(1))
    newest = None
    while (path := next(paths)).exists() and any(path.iterdir()):
        newest = path
    return newest if newest and (config.resume or config.overwrite) else path


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold the folder against other runs. The system lets go of it if this process dies."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    with writing(folder):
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
    if config.overwrite and config.model and Path(config.model).exists():
        source = Path(config.model).resolve()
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
        for place in (folder, *sorted(folder.glob("seed-[0-9]*"))):
            for _, facts in whole_states(place, report=False):
                warn(f"{folder / RECORD} is missing or damaged. Using the saved state's copy.")
                return facts["run"]
        raise PairtuneError(
            f"{folder / RECORD} is missing or damaged, and there is no saved state, so this run "
            "cannot resume. Choose another --output_dir, or pass --overwrite."
        ) from None


def inherit(config: Config, record: dict[str, Any]) -> Config:
    """Take from the earlier run what is unset now; refuse what is set to something else."""
    then, now = record["config"], asdict(config)
    unset = {
        name: then[name]
        for name, value in now.items()
        if name not in _FREE
        and name in then
        and (value is None or (name, value) == ("task", "auto"))
    }
    changed = [
        f"--{name} was {then[name]!r} and is now {value!r}"
        for name, value in now.items()
        if name not in _FREE | unset.keys() and then.get(name, value) != value
    ]
    if changed:
        raise _refusal(changed, "settings")
    if config.data_dir is None and record["data_dir"] != "sample":
        unset["data_dir"] = record["data_dir"]
    return replace(config, **unset)


def describe_data(splits: Splits) -> dict[str, dict[str, Any]]:
    return {
        name: {"source": pairs.source, "rows": len(pairs), "digest": pairs.digest}
        for name, pairs in splits.items()
    }


def require_same_data(then: dict[str, Any], now: dict[str, Any]) -> None:
    changed = []
    for name in dict.fromkeys([*then, *now]):
        old, new = then.get(name), now.get(name)
        if old is None or new is None:
            changed.append(f"the {name} split is {'gone' if old else 'new'}")
        elif old["digest"] != new["digest"]:
            how = f"{old['rows']:,} rows then, {new['rows']:,} now"
            changed.append(f"the {name} split, {new['source']}, has changed ({how})")
    if changed:
        raise _refusal(changed, "data")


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
    return [path for pattern in _OURS for path in sorted(folder.glob(pattern))]


def _refusal(changes: list[str], what: str) -> PairtuneError:
    return PairtuneError(
        f"Cannot resume with other {what}: {'; '.join(changes)}. Go back to the earlier {what}, "
        "choose another --output_dir, or start over with --overwrite in place of --resume."
    )
