"""A folder that a command fills: it replaces only files that the same command wrote before."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import PARTIAL, replacing, write_json, writing


class OutputFolder:
    """`record` is the file that lists the others, and `kind` is what messages call them all."""

    def __init__(self, folder: Path, record: str, kind: str, overwrite: bool) -> None:
        self.folder, self._record = folder, folder / record
        with writing(folder):
            self._earlier = self._earlier_files(kind, overwrite)
            self._parent = folder.resolve().parent
            self._parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder if folder.is_dir() else self._parent).close()

    def _earlier_files(self, kind: str, overwrite: bool) -> list[Path]:
        folder = self.folder
        if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
            return []
        try:
            names = set(json.loads(self._record.read_text(encoding="utf-8"))["files"])
        except (OSError, ValueError, KeyError, TypeError):
            raise PairtuneError(
                f"{folder} exists, and is not an earlier {kind}. Choose a new or empty --output."
            ) from None
        if not overwrite:
            raise PairtuneError(
                f"{folder} holds an {kind}. Choose another --output, or --overwrite."
            )
        return [file for file in _files(folder) if file.relative_to(folder).as_posix() in names]

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A place to make the files in, on the same disk."""
        with (
            writing(self.folder),
            tempfile.TemporaryDirectory(PARTIAL, f".{self._record.stem}", self._parent, True) as at,
        ):
            yield Path(at)

    def publish(self, made: Path, facts: dict[str, Any], keystones: tuple[str, ...]) -> list[str]:
        """Keystones go first and come last, so that a half-replaced folder cannot be opened."""
        files = sorted(_files(made), key=lambda file: file.name in keystones)
        names = [file.relative_to(made).as_posix() for file in files]
        for file in sorted(self._earlier, key=lambda file: file.name not in keystones):
            file.unlink()
        write_json(self._record, facts | {"files": names})
        for name in names:
            with replacing(self.folder / name) as place:
                shutil.move(made / name, place)
        return names


def _files(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_file, folder.rglob("*")))
