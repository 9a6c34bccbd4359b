"""Which files in a folder its run wrote, and removing those. All others are the user's."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from pairtune import compat
from pairtune.runs import layout
from pairtune.runs.record import DamagedRecord, Record, read_record
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import PARTIAL, writing
from pairtune.utils.memory import size

# What an interrupted write leaves. safetensors makes a temporary file of its own.
_LEFT_OVER = re.compile(rf"\.(.+\.\d+|{layout.BEST}){re.escape(PARTIAL)}|\.tmp\w{{6}}")


def written_files(folder: Path) -> list[Path]:
    """The files that the folder's run wrote, with its record last."""
    if not _is_a_run(folder):
        return []
    record = _record_if_whole(folder)
    paths = [path for member in _member_folders(folder) for path in written_files(member)]
    paths += layout.state_files(folder)
    if record is None or record.search:
        paths += [folder / layout.TRIALS, folder / layout.WINNER]
    if record is None or record.teacher:
        paths.append(folder / layout.TEACHER_OUTPUTS)
    has_folds = record.config.folds if record else (folder / "fold-1" / layout.RECORD).exists()
    if has_folds:
        paths.append(folder / layout.OUT_OF_FOLD_PREDICTIONS)
    with suppress(OSError):
        if layout.SETTINGS_COMMENT.encode() in (folder / layout.SETTINGS).read_bytes():
            paths.append(folder / layout.SETTINGS)
    paths += (folder / layout.TENSORBOARD).glob(f"*{layout.EVENTS}")
    wrote = compat.files_of_first_release(folder, record.to_dict()) if record else {}
    paths += [*wrote, *result_files(folder)]
    return [path for path in dict.fromkeys(paths) if wrote.get(path, True) and path.is_file()]


def result_files(folder: Path) -> list[Path]:
    """The files that any finished run may have, with its record last."""
    names = (
        *layout.PREDICTIONS.values(),
        layout.REPORT,
        layout.OUTPUTS,
        layout.KEYS,
        layout.RECORD,
    )
    return layout.model_files(folder) + [folder / name for name in names]


def require_space(folder: Path, needed: int) -> None:
    """Refuse a disk that is too full. The earlier run's files count as room, since they will go."""
    held = sum(path.stat().st_size for path in written_files(folder))
    free = shutil.disk_usage(folder).free
    if free + held < needed:
        raise PairtuneError(
            f"This run needs {size(needed)} in {folder} for its models and saved states, but the "
            f"disk has only {size(free)} free. Free some space, or choose another --output_dir."
        )


def tidy(folder: Path, *, remove_run: bool) -> bool:
    """Remove what interrupted writes left, and on request the run. Returns whether a run went."""
    inside = ("", layout.STATE, layout.BEST, f"{layout.BEST}/1_Pooling")
    places = [run / name for run in (folder, *_member_folders(folder)) for name in inside]
    hidden = [path for place in places for path in place.glob(".*")]
    doomed = written_files(folder) if remove_run else []
    with writing(folder):
        for path in hidden:
            if not _LEFT_OVER.fullmatch(path.name):
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        # The record is replaced instead, so that the folder is a run at every moment.
        _remove([path for path in doomed if path != folder / layout.RECORD], folder)
    return bool(doomed)


def remove_scaffolding(folder: Path) -> None:
    """Remove what only an unfinished run needs."""
    files, record = layout.state_files(folder), _record_if_whole(folder)
    if record and record.teacher:
        files.append(folder / layout.TEACHER_OUTPUTS)
    with suppress(OSError):
        _remove(files, folder)


def _remove(files: list[Path], top: Path) -> None:
    """Remove the files, and the folders below `top` that they leave empty."""
    for file in files:
        file.unlink(missing_ok=True)
        for parent in file.relative_to(top).parents[:-1]:
            with suppress(OSError):
                (top / parent).rmdir()


def _member_folders(folder: Path) -> list[Path]:
    """Those that belong to the folder's run. A whole run of the user's may be named seed-1 too."""
    record, found = _record_if_whole(folder), []
    for path in layout.folders_named_as_members(folder):
        own = _record_if_whole(path)
        if path.is_symlink() or (own is not None and not own.is_member):
            continue
        if record is None:
            belongs = own is not None or bool(layout.state_files(path))
        else:
            belongs = path in layout.member_folders(folder, record.config)
        if belongs:
            found.append(path)
    return found


def _is_a_run(folder: Path) -> bool:
    """Whether pairtune wrote this folder. Even a damaged run shows it in one of these ways."""
    signs = {layout.RECORD: b'"format_version"', f"{layout.BEST}/config.json": b'"pairtune"'}
    for name, sign in signs.items():
        with suppress(OSError):
            if sign in (folder / name).read_bytes():
                return True
    if (folder / layout.RECORD).exists() and (folder / layout.KEYS).exists():
        return True
    return bool(layout.state_files(folder))


def _record_if_whole(folder: Path) -> Record | None:
    try:
        return read_record(folder)
    except DamagedRecord:
        return None
