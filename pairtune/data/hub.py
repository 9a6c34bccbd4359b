"""Data sets on the Hugging Face Hub: hf:OWNER/NAME[/SUBSET][@REVISION].

Only data files are fetched. A data set's loading script is never run.
"""

import json
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from pairtune.data.folder import assign_files, choose_names, is_data, split_named
from pairtune.utils.cache import private_cache
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import write_json
from pairtune.utils.hub import download_errors, why_unavailable
from pairtune.utils.log import logger

_ADDRESS = re.compile(
    r"hf:(?://)?(?:datasets/)?(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:/(?P<subset>[^@]+?))?/?(?:@(?P<revision>.+))?"
)
_HIDDEN = re.compile(r"(^|/)(\.|__[^/]*/|README\.md$|dataset_(infos?|dict)\.json$)")
"""The files that a pattern in a card never matches."""
_CARD = "README.md"
_NO_SPLIT = ""
"""The name of the split when a data set has only one."""


def is_hub(source: object) -> bool:
    """Whether this names a data set on the Hub."""
    return isinstance(source, str | Path) and str(source).startswith("hf:")


def fetch(address: str, demo: bool, notes: list[str]) -> dict[str, list[tuple[Path, str]]]:
    """Download a data set. Returns each split's local files, with their names for messages."""
    match = _ADDRESS.fullmatch(address.replace("\\", "/"))
    if not match:
        raise PairtuneError(
            f"{address} does not name a data set. Write hf:OWNER/NAME or hf:OWNER/NAME/SUBSET, as "
            "in hf:nyu-mll/glue/mrpc."
        )
    subset = match["subset"]
    with download_errors("data set", address):
        repo = _Repository(match["repo"], match["revision"])
        splits = None
        if subset in repo.files:
            splits = {_NO_SPLIT: [subset]}
        elif not demo:
            splits = _splits_in_card(address, subset, repo, notes)
        if not splits:
            splits = assign_files(address, _files_of_subset(address, subset, repo), demo, notes)
        if repo.subsets and _CARD in repo.files:
            repo.download(_CARD)  # It names the splits when the Hub is out of reach.
        fetched = {
            split: [(repo.download(file), f"hf:{repo.name}/{file}") for file in files]
            for split, files in splits.items()
        }
    if repo.outage:
        logger.warning(
            f"The Hub {why_unavailable(repo.outage)}, so hf:{repo.name} is read from the cache."
        )
    return fetched


def fetch_file(address: str, notes: list[str]) -> tuple[Path, str]:
    """Download a data set that must be one file. Returns it, and its name for messages."""
    files = [file for parts in fetch(address, False, notes).values() for file in parts]
    if len(files) != 1:
        _, example = files[-1]
        raise PairtuneError(
            f"{address} has {len(files)} data files, and one is needed here. Name it, as in "
            f"{example}."
        )
    return files[0]


class _Repository:
    """A data set's repository on the Hub or, while the Hub is unavailable, its cached copy."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.name = name
        self.files: list[str] = []
        self.subsets: dict[str, dict[str, Any]] = {}
        """The `configs` of its card, by name."""
        self.outage: Exception | None = None
        """Why the cached copy is in use, if it is."""
        self._location: dict[str, Any] = {
            "repo_type": "dataset",
            "revision": revision,
            "endpoint": os.getenv("HF_ENDPOINT") or None,
        }
        try:
            card = self._list_on_hub()
        except Exception as error:
            if not why_unavailable(error):
                raise
            self.outage = error
            card = self._list_in_cache(error)
        for subset in (card or {}).get("configs") or []:
            if "config_name" in subset:
                self.subsets[subset["config_name"]] = subset

    def download(self, file: str) -> Path:
        """The local copy of one file."""
        from huggingface_hub import hf_hub_download

        if self.outage is None:
            return Path(hf_hub_download(self.name, file, **self._location))
        if not (self._snapshot / file).is_file():
            raise self.outage
        return self._snapshot / file

    def _list_on_hub(self) -> Any:
        """Fill in `files`, and return the card's metadata."""
        from huggingface_hub import HfApi, constants

        api, revision = HfApi(endpoint=self._location["endpoint"]), self._location["revision"]
        info = api.dataset_info(self.name, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        self.files = [each.rfilename for each in info.siblings or []]
        if not self.files:
            self.files = api.list_repo_files(self.name, repo_type="dataset", revision=revision)
        with suppress(OSError, PairtuneError):
            write_json(self._listing(str(info.sha)), self.files)
        return info.card_data

    def _list_in_cache(self, outage: Exception) -> Any:
        """As `_list_on_hub`, from the cached copy. Raises `outage` if there is none."""
        from huggingface_hub import metadata_load, snapshot_download

        try:
            folder = snapshot_download(self.name, local_files_only=True, **self._location)
        except OSError:
            raise outage from None
        self._snapshot = snapshot = Path(folder)
        try:
            # The copy may lack some files, and half of a split must not pass for all of it.
            self.files = json.loads(self._listing(snapshot.name).read_bytes())
        except (OSError, ValueError):  # Another program downloaded it.
            cached = [path for path in snapshot.rglob("*") if path.is_file()]
            self.files = [path.relative_to(snapshot).as_posix() for path in cached]
        return metadata_load(snapshot / _CARD) if (snapshot / _CARD).is_file() else None

    def _listing(self, commit: str) -> Path:
        """Where the names of a commit's files are cached."""
        return private_cache("hub") / re.sub(r"[^\w.]", "-", f"{self.name}-{commit}.json")


def _splits_in_card(
    address: str, subset: str | None, repo: _Repository, notes: list[str]
) -> dict[str, list[str]] | None:
    """Each split's files as the data set's card lists them, if it does."""
    if not repo.subsets:
        return None
    chosen = _choose_subset(address, subset, repo)
    folder = chosen.get("data_dir") or ""
    patterns = chosen.get("data_files") or "**"
    if isinstance(patterns, list) and isinstance(patterns[0], dict):
        patterns = {entry["split"]: entry["path"] for entry in patterns}

    if isinstance(patterns, dict):
        found = {str(name): _matching(repo.files, folder, each) for name, each in patterns.items()}
        found = {name: files for name, files in found.items() if files}
        return {split: found[name] for split, name in choose_names(address, found, notes).items()}
    if patterns == "**" and not folder:
        return None
    files = _matching(repo.files, folder, patterns)
    if any(map(split_named, files)):
        return assign_files(address, files, False, notes)
    return {_NO_SPLIT: files} if files else None


def _choose_subset(address: str, subset: str | None, repo: _Repository) -> dict[str, Any]:
    """The card's entry for the subset that is named, or else for the default or the only one."""
    if subset in repo.subsets:
        return repo.subsets[subset]
    if subset is None:
        for name, entry in repo.subsets.items():
            if entry.get("default") or name == "default" or len(repo.subsets) == 1:
                return entry
    raise _unknown_subset(address, subset, repo, list(repo.subsets))


def _matching(files: list[str], folder: str, patterns: str | list[str]) -> list[str]:
    """The files that match, as `datasets` has it: * stays within one folder, and ** does not."""
    from fsspec.utils import glob_translate

    listed = [patterns] if isinstance(patterns, str) else patterns
    regex = "|".join(glob_translate(str(PurePosixPath(folder, each))) for each in listed)
    return sorted(file for file in files if re.match(regex, file) and not _HIDDEN.search(file))


def _files_of_subset(address: str, subset: str | None, repo: _Repository) -> list[str]:
    """The subset's data files, going by the names of the folders."""
    by_subset: dict[str, list[str]] = defaultdict(list)
    for file in filter(is_data, repo.files):
        folders = PurePosixPath(file).parent.parts
        name = "/".join(each for each in folders if each != "data" and not split_named(each))
        by_subset[name].append(file)
    if not by_subset:
        raise PairtuneError(
            f"{address} has no data files, and loading scripts are not run. Load it with "
            "`datasets`, and pass the result to pairtune.train."
        )
    if subset is None and len(by_subset) == 1:
        return next(iter(by_subset.values()))
    if (subset or "") not in by_subset:
        raise _unknown_subset(address, subset, repo, sorted(name for name in by_subset if name))
    return by_subset[subset or ""]


def _unknown_subset(
    address: str, subset: str | None, repo: _Repository, names: list[str]
) -> PairtuneError:
    """The error for a subset that is not there, or that must be named."""
    problem = f"has no subset {subset!r}" if subset else "has several subsets"
    fix = f"Give just hf:{repo.name}."
    if names:
        fix = f"Choose one of {', '.join(names[:40])}, as in hf:{repo.name}/{names[0]}."
    return PairtuneError(f"{address} {problem}. {fix}")
