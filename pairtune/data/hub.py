"""Data sets on the Hugging Face Hub: hf:OWNER/NAME[/SUBSET][@REVISION].

Only data files are fetched. A data set's loading script is never run.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from pairtune.data.folder import assign_files, choose_names, is_data, split_named
from pairtune.utils.errors import PairtuneError

_ADDRESS = re.compile(r"hf:(?://)?(?:datasets/)?([\w.-]+/[\w.-]+)(?:/([^@]+?))?/?(?:@(.+))?")
_HIDDEN = re.compile(r"(^|/)(\.|__[^/]*/|README\.md$|dataset_(infos?|dict)\.json$)")


def is_hub(source: object) -> bool:
    return isinstance(source, str | Path) and str(source).startswith("hf:")


def fetch(address: str, demo: bool, notes: list[str]) -> dict[str, list[tuple[Path, str]]]:
    """Each split's files in the local cache, with the names that messages give them."""
    from huggingface_hub import hf_hub_download

    match = _ADDRESS.fullmatch(address.replace("\\", "/"))
    if not match:
        raise PairtuneError(
            f"{address} does not name a data set. Write hf:OWNER/NAME or hf:OWNER/NAME/SUBSET, as "
            "in hf:nyu-mll/glue/mrpc."
        )
    repo, subset, revision = match.groups()
    where: dict[str, Any] = {"repo_type": "dataset", "revision": revision}
    where["endpoint"] = os.getenv("HF_ENDPOINT") or None
    with _hub_errors(address):
        files, configs, cached = _list(repo, where, notes)
        splits: dict[str, list[str]] | None = {"": [subset]} if subset in files else None
        if not (splits or demo):
            splits = _from_card(address, subset, configs, files, notes)
        splits = splits or assign_files(address, _within(address, subset, files), demo, notes)

        def get(file: str) -> Path:
            return cached / file if cached else Path(hf_hub_download(repo, file, **where))

        if configs and "README.md" in files:
            get("README.md")  # so that the card still names the splits when the Hub is out of reach
        return {
            split: [(get(file), f"hf:{repo}/{file}") for file in names]
            for split, names in splits.items()
        }


def fetch_file(address: str, notes: list[str]) -> tuple[Path, str]:
    files = [file for parts in fetch(address, False, notes).values() for file in parts]
    if len(files) != 1:
        raise PairtuneError(
            f"{address} has {len(files)} data files, and one is needed here. Name it, as in "
            f"{files[-1][1]}."
        )
    return files[0]


def _list(repo: str, where: dict[str, Any], notes: list[str]) -> tuple[list[str], Any, Path | None]:
    """The files, the card's subsets, and the cached copy if the Hub is out of reach."""
    from huggingface_hub import HfApi, constants, metadata_load, snapshot_download
    from huggingface_hub.errors import HfHubHTTPError

    api, revision = HfApi(endpoint=where["endpoint"]), where["revision"]
    try:
        info = api.dataset_info(repo, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except HfHubHTTPError:
        raise
    except Exception as error:  # whatever the HTTP library of this huggingface_hub raises
        try:
            cached = Path(snapshot_download(repo, local_files_only=True, **where))
        except OSError:
            raise error from None
        files = [p.relative_to(cached).as_posix() for p in cached.rglob("*") if p.is_file()]
        card = metadata_load(cached / "README.md") if "README.md" in files else None
        notes.append(f"Warning: the Hub is out of reach, so hf:{repo} is read from the cache.")
        return files, card and card.get("configs"), cached
    files = [each.rfilename for each in info.siblings or []]
    files = files or api.list_repo_files(repo, repo_type="dataset", revision=revision)
    return files, info.card_data and info.card_data.get("configs"), None


@contextmanager
def _hub_errors(address: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except PairtuneError:
        raise
    except errors.GatedRepoError as error:
        raise PairtuneError(
            f"{address} is gated. Accept its terms on its Hub page, then run `hf auth login`."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise PairtuneError(f"{address}: no such revision. Check what follows the @.") from error
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise PairtuneError(
                f"{address} was not found on the Hub. Check the name, or run `hf auth login` if "
                "the data set is private."
            ) from error
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise PairtuneError(
            f"{address} could not be downloaded ({reason[:200]}). Check the network, or download "
            "its files elsewhere and give their folder."
        ) from error


def _which_subset(address: str, subset: str | None, names: list[str]) -> PairtuneError:
    problem = f"has no subset {subset!r}" if subset else "has several subsets"
    repo = "/".join(address.removeprefix("hf:").split("/")[:2])
    fix = f"Choose one of {', '.join(names[:40])}, as in hf:{repo}/{names[0]}." if names else ""
    return PairtuneError(f"{address} {problem}. {fix or f'Give just hf:{repo}.'}")


def _from_card(
    address: str, subset: str | None, configs: Any, files: list[str], notes: list[str]
) -> dict[str, list[str]] | None:
    """The splits as the data set's card lists them, if it does."""
    from fsspec.utils import glob_translate

    named = {each["config_name"]: each for each in configs or [] if "config_name" in each}
    if not named:
        return None
    defaults = [name for name, each in named.items() if each.get("default") or name == "default"]
    name = subset or (defaults or list(named))[0]
    if name not in named or not (subset or defaults or len(named) == 1):
        raise _which_subset(address, subset, list(named))
    folder, entries = named[name].get("data_dir") or "", named[name].get("data_files") or "**"

    def matching(patterns: str | list[str]) -> list[str]:
        """By the rules of `datasets`, in which * stays within one folder and ** does not."""
        listed = [patterns] if isinstance(patterns, str) else patterns
        regex = "|".join(glob_translate(str(PurePosixPath(folder, each))) for each in listed)
        return sorted(file for file in files if re.match(regex, file) and not _HIDDEN.search(file))

    if isinstance(entries, list) and isinstance(entries[0], dict):
        entries = {entry["split"]: entry["path"] for entry in entries}
    if not isinstance(entries, dict):
        listed = matching(entries) if folder or entries != "**" else []
        if any(map(split_named, listed)):
            return assign_files(address, listed, False, notes)
        return {"": listed} if listed else None
    found = {str(split): names for split, path in entries.items() if (names := matching(path))}
    return {split: found[name] for split, name in choose_names(address, found, notes).items()}


def _within(address: str, subset: str | None, files: list[str]) -> list[str]:
    """The subset's data files, going by the folders."""
    folders: dict[str, list[str]] = {}
    for file in filter(is_data, files):
        parts = PurePosixPath(file).parent.parts
        name = "/".join(part for part in parts if part != "data" and not split_named(part))
        folders.setdefault(name, []).append(file)
    if not folders:
        raise PairtuneError(
            f"{address} has no data files, and loading scripts are not run. Load it with "
            "`datasets`, and pass the result to pairtune.train."
        )
    if subset is None and len(folders) == 1:
        return next(iter(folders.values()))
    if (subset or "") not in folders:
        raise _which_subset(address, subset, sorted(filter(None, folders)))
    return folders[subset or ""]
