"""Choosing a run folder, claiming it, and never destroying what it holds unasked."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pairtune.config import Config, names_an_llm
from pairtune.models.format import WEIGHTS
from pairtune.runs import layout
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.cleanup import result_files, written_files
from pairtune.runs.record import DamagedRecord, Record, parse_record, read_record
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand, writing
from pairtune.utils.log import logger

_HOME = Path("models")
"""Where runs go that were given no --output_dir."""


def newest_run() -> Path:
    """The run in models/ whose model was saved last."""
    saved = {
        weights.parents[1]: weights.stat().st_mtime_ns
        for weights in _HOME.glob(f"*/{layout.BEST}/{WEIGHTS}")
        if (weights.parents[1] / layout.RECORD).is_file()
    }
    if not saved:
        raise PairtuneError(f"There is no run in {_HOME.resolve()}. Name one with --checkpoint.")
    newest = max(saved, key=saved.__getitem__)
    logger.info(f"Checkpoint: {newest}, the newest run in {_HOME}/ (--checkpoint changes this).")
    return newest


def name_folder(config: Config, source: str | None) -> Path:
    """--output_dir, or a new folder in models/; to resume or overwrite, this data's newest."""
    if config.output_dir is not None:
        return expand(config.output_dir)
    name = re.sub(r"[^\w-]+", "-", Path(source or "run").name.partition(".")[0]) or "run"
    taken = {}
    for path in _HOME.glob(f"{name}*"):
        if match := re.fullmatch(rf"{name}(?:-(\d+))?", path.name):
            taken[int(match[1] or 1)] = path
    on_this_data = [number for number, path in taken.items() if _trained_on(path, source)]
    if on_this_data and (config.resume or (config.overwrite and source)):
        return taken[max(on_this_data)]
    return _HOME / (f"{name}-{max(taken) + 1}" if taken else name)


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
        unused = lock.is_locked and made and not written_files(folder)
        lock.release()
        if unused:  # A refused run leaves nothing behind.
            with suppress(OSError):
                (folder / ".lock").unlink(missing_ok=True)
                for path in made:
                    path.rmdir()


def record_to_resume(folder: Path, config: Config) -> Record | None:
    """The record of the run to continue, if there is one. Refuses to overwrite a run unasked."""
    if config.overwrite and config.resume:
        raise PairtuneError("--resume and --overwrite contradict each other. Pass one of them.")
    found = written_files(folder)
    _refuse_to_destroy_inputs(folder, config, found)
    if found and not (config.resume or config.overwrite):
        raise PairtuneError(
            f"{folder} already holds a run ({found[-1].name}). Pass --resume to continue it, "
            "--overwrite to replace it, or choose another --output_dir."
        )
    if not config.resume:
        return None
    with suppress(DamagedRecord):
        return read_record(folder)
    record = _record_from_a_state(folder)
    if record is None and found:
        raise PairtuneError(
            f"{folder / layout.RECORD} is missing or damaged, and there is no saved state, so this "
            "run cannot resume. Choose another --output_dir, or pass --overwrite."
        )
    return record


def require_free_names(folder: Path, config: Config) -> None:
    """Refuse a folder in which the run would replace a file that no run of that folder wrote."""
    wanted, ours = result_files(folder), set(written_files(folder))
    if config.search:
        wanted += [folder / layout.TRIALS, folder / layout.WINNER]
    if config.teacher or config.unlabelled:
        wanted.append(folder / layout.TEACHER_OUTPUTS)
    if config.folds:
        wanted.append(folder / layout.OUT_OF_FOLD_PREDICTIONS)
    for member in layout.member_folders(folder, config):
        wanted += result_files(member)
    if not ours:
        wanted += [folder / layout.BEST, folder / layout.STATE]
    taken = [path for path in wanted if path not in ours and os.path.lexists(path)]
    if taken:
        has = "has" if ours else "is not a pairtune run, but has"
        raise PairtuneError(
            f"{folder} {has} its own {taken[0].relative_to(folder)}, which this run would "
            "replace. Move that away, or choose another --output_dir."
        )


def _refuse_to_destroy_inputs(folder: Path, config: Config, earlier_files: list[Path]) -> None:
    """Refuse a folder whose use would hide or delete a model or a file that this run reads."""
    doomed = [path.resolve() for path in earlier_files] if config.overwrite else []
    for flag, name in {"--model": config.model, "--teacher": config.teacher}.items():
        if name is None or names_an_llm(name):
            continue
        model = Path(Checkpoint.find(name).model).resolve()
        if model == folder.resolve():
            raise PairtuneError(
                f"{flag} {name} is also the --output_dir, where the trained model would hide it. "
                "Choose another --output_dir."
            )
        if any(path.parent == model for path in doomed):
            raise PairtuneError(
                f"--overwrite would delete {flag} {name}. Choose another --output_dir."
            )
    for file in filter(None, [config.data_dir, config.unlabelled, *config.paths()]):
        if expand(file).resolve() in doomed:
            raise PairtuneError(
                f"--overwrite would delete {file}, which this run reads. Copy it elsewhere first."
            )


def _record_from_a_state(folder: Path) -> Record | None:
    """Each saved state holds a copy of the record, as the run began."""
    from pairtune.runs.writer import whole_states  # It needs torch.

    for place in (folder, *layout.folders_named_as_members(folder)):
        for _, notes in whole_states(place, remove_damaged=False):
            record = parse_record(notes["run"], folder)
            if place == folder or record.config.members > 1:
                logger.warning(
                    f"{folder / layout.RECORD} is missing or damaged. Using the saved state's copy."
                )
                return record
    return None


def _trained_on(folder: Path, source: str | None) -> bool:
    try:
        return read_record(folder).data_dir == source
    except PairtuneError:
        return False
