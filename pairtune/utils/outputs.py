"""A folder that a command fills: it replaces only files that the same command wrote before."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import is_partial, replacing, scratch_path, write_json, writing


class OutputFolder:
    """The --output folder of `export` or `encode`. Make its files in `scratch`, then `publish`.

    `manifest` names the JSON file that lists the others, and `kind` is what messages call them all.
    A folder that cannot be written, or must not be, is refused at once, before any slow work.
    """

    def __init__(self, folder: Path, manifest: str, kind: str, overwrite: bool) -> None:
        self.folder = folder
        self._manifest = folder / manifest
        with writing(folder):
            self._earlier = self._earlier_files(kind, overwrite)
            parent = folder.resolve().parent
            parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder if folder.is_dir() else parent).close()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a temporary folder on the same disk."""
        with writing(self.folder), scratch_path(self.folder.resolve()) as scratch:
            scratch.mkdir()
            yield scratch

    def publish(self, made: Path, facts: dict[str, Any], main_file: str) -> list[str]:
        """Move the files of `made` in, and write the manifest with `facts`. Returns their names.

        `main_file` is removed first and written last, so a half-replaced folder cannot be opened.
        """
        files = sorted(_files(made), key=lambda file: file.name == main_file)
        names = [file.relative_to(made).as_posix() for file in files]
        for file in sorted(self._earlier, key=lambda file: file.name != main_file):
            file.unlink()
        write_json(self._manifest, facts | {"files": names})
        for name in names:
            with replacing(self.folder / name) as place:
                shutil.move(made / name, place)
        return names

    def _earlier_files(self, kind: str, overwrite: bool) -> list[Path]:
        """The files that the same command wrote here before, if they may be replaced."""
        folder = self.folder
        if not folder.exists() or (folder.is_dir() and all(map(is_partial, folder.iterdir()))):
            return []
        try:
            names = set(json.loads(self._manifest.read_text(encoding="utf-8"))["files"])
        except (OSError, ValueError, KeyError, TypeError):
            raise PairtuneError(
                f"{folder} exists, and is not an earlier {kind}. Choose a new or empty --output."
            ) from None
        if not overwrite:
            raise PairtuneError(
                f"{folder} holds an {kind}. Choose another --output, or --overwrite."
            )
        return [file for file in _files(folder) if file.relative_to(folder).as_posix() in names]


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())
