"""Naming a run folder, claiming it, and never destroying what it holds unasked."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pairtune.config import Config
from pairtune.models.format import WEIGHTS
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.checkpointer import STATE, whole_states
from pairtune.runs.record import BEST, RECORD, DamagedRecord, Record, read_record, seed_folder
from pairtune.runs.row_keys import KEYS
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import PARTIAL, expand, writing
from pairtune.utils.log import logger
from pairtune.utils.memory import size

REPORT = "report.html"
LESSON = "teacher.npz"
PREDICTIONS = {"dev": "dev_predictions.csv", "test": "test_predictions.csv"}
TRIALS, WINNER = "search.json", "search.toml"
TENSORBOARD, EVENTS = "tensorboard", ".pairtune"
_MODEL_FILES = (
    *(WEIGHTS, "config.json", "README.md", "tokenizer.json", "tokenizer_config.json"),
    *("special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "vocab.txt"),
    *("vocab.json", "merges.txt", "bpe.codes", "spm.model", "spiece.model"),
    *("sentencepiece.bpe.model", "tokenizer.model"),
    *("modules.json", "sentence_bert_config.json", "1_Pooling/config.json"),
)
# safetensors makes a temporary file of its own.
_LEFT_OVER = re.compile(rf"\.(.+\.\d+|{BEST}){re.escape(PARTIAL)}|\.tmp\w{{6}}")


def name_folder(config: Config, source: str | None) -> Path:
    """--output_dir, or a new folder in models/; to resume or overwrite, this data's newest."""
    if config.output_dir is not None:
        return expand(config.output_dir)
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
        unused = lock.is_locked and made and not written(folder)
        lock.release()
        if unused:  # A refused run leaves nothing behind.
            with suppress(OSError):
                (folder / ".lock").unlink(missing_ok=True)
                for path in made:
                    path.rmdir()


def earlier_record(folder: Path, config: Config) -> Record | None:
    """The record of the run to continue, if there is one. Refuses to overwrite unasked."""
    if config.overwrite and config.resume:
        raise PairtuneError("--resume and --overwrite contradict each other. Pass one of them.")
    found = written(folder)
    for flag, name in {"--model": config.model, "--teacher": config.teacher}.items():
        model = name and Path(Checkpoint.find(name).model).resolve()
        if model == folder.resolve():
            raise PairtuneError(
                f"{flag} {name} is also the --output_dir, where the trained model would hide it. "
                "Choose another --output_dir."
            )
        if model and config.overwrite and any(path.resolve().parent == model for path in found):
            raise PairtuneError(
                f"--overwrite would delete {flag} {name}. Choose another --output_dir."
            )
    for file in filter(None, [config.data_dir, config.unlabelled, *config.files().values()]):
        if config.overwrite and expand(file).resolve() in map(Path.resolve, found):
            raise PairtuneError(
                f"--overwrite would delete {file}, which this run reads. Copy it elsewhere first."
            )
    if found and not (config.resume or config.overwrite):
        raise PairtuneError(
            f"{folder} already holds a run ({found[-1].name}). Pass --resume to continue it, "
            "--overwrite to replace it, or choose another --output_dir."
        )
    if not config.resume:
        return None
    with suppress(DamagedRecord):
        return read_record(folder)
    for place in (folder, *folder.glob("seed-*/")):
        for _, facts in whole_states(place, report=False):
            record = Record.model_validate(facts["run"])
            if place == folder or record.config.seeds > 1:
                logger.warning(
                    f"{folder / RECORD} is missing or damaged. Using the saved state's copy."
                )
                if not (folder / RECORD).exists():
                    record.write(folder)
                return record
    if found:
        raise PairtuneError(
            f"{folder / RECORD} is missing or damaged, and there is no saved state, so this run "
            "cannot resume. Choose another --output_dir, or pass --overwrite."
        )
    return None


def require_free_names(folder: Path, config: Config) -> None:
    """Refuse a folder in which the run would replace a file that no run of that folder wrote."""
    names = [*_results(folder), *[folder / TRIALS, folder / WINNER] * bool(config.search)]
    names += [folder / LESSON] * bool(config.teacher)
    for seed in range(config.seed, config.seed + config.seeds) if config.seeds > 1 else ():
        names += _results(seed_folder(folder, seed))
    ours = set(written(folder))
    if not ours:
        names += [folder / BEST, folder / STATE]
    if taken := [path for path in names if path not in ours and os.path.lexists(path)]:
        what = "" if ours else "is not a pairtune run, but "
        raise PairtuneError(
            f"{folder} {what}has its own {taken[0].relative_to(folder)}, which this run would "
            "replace. Move that away, or choose another --output_dir."
        )


def require_space(folder: Path, needed: int) -> None:
    """What the folder already holds counts as room, since it is replaced."""
    held = sum(path.stat().st_size for path in written(folder))
    if (free := shutil.disk_usage(folder).free) + held < needed:
        raise PairtuneError(
            f"This run needs {size(needed)} in {folder} for its models and saved states, but the "
            f"disk has only {size(free)} free. Free some space, or choose another --output_dir."
        )


def tidy(folder: Path, *, everything: bool) -> bool:
    """Remove what interrupted writes left, and on request the earlier run. Says if one went."""
    runs = [folder, *_seed_folders(folder)]
    places = [run / name for run in runs for name in ("", STATE, BEST, f"{BEST}/1_Pooling")]
    doomed = written(folder) if everything else []
    with writing(folder):
        for path in [path for place in places for path in place.glob(".*")]:
            if _LEFT_OVER.fullmatch(path.name):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        # The record is replaced instead, so that the folder is a run at every moment.
        _remove([path for path in doomed if path != folder / RECORD], folder)
    return bool(doomed)


def remove_scaffolding(folder: Path) -> None:
    """Remove what only an unfinished run needs."""
    record = _record(folder)
    with suppress(OSError):
        _remove(_states(folder) + [folder / LESSON] * bool(record and record.teacher), folder)


def model_files(run: Path) -> list[Path]:
    return [run / BEST / name for name in _MODEL_FILES]


def written(folder: Path) -> list[Path]:
    """The files that the folder's run wrote, with its record last. All others are the user's."""
    if not _is_a_run(folder):
        return []
    record = _record(folder)
    paths = [path for seed in _seed_folders(folder) for path in written(seed)] + _states(folder)
    paths += [folder / TRIALS, folder / WINNER] * (record is None or bool(record.search))
    paths += [folder / LESSON] * (record is None or bool(record.teacher))
    paths += (folder / TENSORBOARD).glob(f"*{EVENTS}")
    results = _results(folder)
    if record and record.released and not (folder / KEYS).exists():
        # 0.1.0 kept one file of events, and wrote predictions only for a test without labels.
        events = sorted((folder / TENSORBOARD).glob("events.out.tfevents.*"))
        paths += events[:1] * record.config.tensorboard
        results.remove(folder / PREDICTIONS["dev"])
        if record.test or "test" not in record.data:
            results.remove(folder / PREDICTIONS["test"])
    return [path for path in dict.fromkeys(paths + results) if path.is_file()]


def _results(run: Path) -> list[Path]:
    return [
        *model_files(run),
        *(run / name for name in (*PREDICTIONS.values(), REPORT, KEYS, RECORD)),
    ]


def _states(run: Path) -> list[Path]:
    return list((run / STATE).glob("step-*-epoch-*.safetensors"))


def _remove(files: list[Path], top: Path) -> None:
    """Remove the files, and the folders below `top` that they leave empty."""
    for file in files:
        file.unlink(missing_ok=True)
        for parent in file.relative_to(top).parents[:-1]:
            with suppress(OSError):
                (top / parent).rmdir()


def _seed_folders(folder: Path) -> list[Path]:
    """Those that belong to the folder's run. A whole run may be named seed-1 too."""
    record = _record(folder)
    found = []
    for path in sorted(folder.glob("seed-*/")):
        own, number = _record(path), path.name.removeprefix("seed-")
        if not number.isdecimal() or path.is_symlink():
            continue
        is_part = own is None or own.given.get("seeds", 1) > own.config.seeds
        if record is None:
            belongs = is_part and (own is not None or bool(_states(path)))
        else:
            plan = record.config
            belongs = is_part and plan.seeds > 1 and 0 <= int(number) - plan.seed < plan.seeds
        found += [path] * belongs
    return found


def _is_a_run(folder: Path) -> bool:
    """Even a damaged run shows that it is ours in one of these."""
    for path, sign in ((RECORD, b'"format_version"'), (f"{BEST}/config.json", b'"pairtune"')):
        with suppress(OSError):
            if sign in (folder / path).read_bytes():
                return True
    return bool(_states(folder)) or ((folder / RECORD).exists() and (folder / KEYS).exists())


def _record(folder: Path) -> Record | None:
    try:
        return read_record(folder)
    except DamagedRecord:
        return None


def _trained_on(folder: Path, source: str | None) -> bool:
    try:
        return read_record(folder).data_dir == source
    except PairtuneError:
        return False
