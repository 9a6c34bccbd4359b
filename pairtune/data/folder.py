"""Which files are which split, going by their names."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from pairtune.utils.errors import PairtuneError

SPLITS = {
    "train": ("train", "training"),
    "dev": ("dev", "val", "valid", "validation", "development"),
    "test": ("test", "testing"),
}
_SPLIT_OF = {word: split for split, words in SPLITS.items() for word in words}
_SUFFIX = re.compile(
    r"(\.(csv|tsv|tab|psv|txt|dat|data|json|jsonl|ndjson|xlsx|xlsm|xls|parquet|pq|arrow|feather))+"
    r"(\.(gz|bz2|xz|zip))?$|\.(gz|bz2|xz|zip)$"
)
_NOT_DATA = re.compile(r"readme|licen[cs]e|requirements|dataset_(infos?|dict)$|state$|^[.~_]")
_SHARD = re.compile(r"[-_]\d+-of-(\d+)(-[0-9a-f]+)?$")


def split_named(name: str) -> str | None:
    """The split that a name such as "validation" or "SICK_train" stands for."""
    found = {_SPLIT_OF[word] for word in _words(name) if word in _SPLIT_OF}
    return found.pop() if len(found) == 1 else None


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[^\W\d_]+|\d+", spaced)


def _stem(file: str) -> str:
    name = PurePosixPath(file).name
    return name[: len(_SUFFIX.sub("", name.lower()))]


def is_data(file: str) -> bool:
    name, stem = PurePosixPath(file).name.lower(), _stem(file).lower()
    return bool(_SUFFIX.search(name) or name in _SPLIT_OF) and not _NOT_DATA.match(stem)


def list_folder(folder: Path) -> list[str]:
    """Its files, and those in subfolders such as train/."""
    try:
        entries = list(folder.iterdir())
        for inner in [e for e in entries if e.name.lower() in _SPLIT_OF and e.is_dir()]:
            entries += inner.iterdir()
        return [entry.relative_to(folder).as_posix() for entry in entries if not entry.is_dir()]
    except OSError as error:
        raise PairtuneError(f"{folder} cannot be listed ({error.strerror}).") from error


def assign_files(
    place: str, files: Iterable[str], demo: bool, notes: list[str]
) -> dict[str, list[str]]:
    """Each split's files: one, or the shards of one. A lone file of no split has the key ""."""
    data = sorted(filter(is_data, files))
    wanted = [file for file in data if ("demo" in _words(_stem(file))) == demo]
    found: dict[str, list[str]] = {}
    for file in wanted:
        parent, stem = PurePosixPath(file).parent, _stem(file)
        whole = file.replace(stem, _SHARD.sub("", stem))
        found.setdefault(str(parent) if parent.name.lower() in _SPLIT_OF else whole, []).append(
            file
        )
    if chosen := choose_names(place, found, notes):
        return {split: _whole(place, name, found[name]) for split, name in chosen.items()}
    if len(wanted) == 1 or (not demo and len(data) == 1):
        return {"": wanted or data}
    holds = f"It holds {', '.join(data[:8])}." if data else "It holds no data file."
    if demo:
        raise PairtuneError(f"{place} has no train_demo.csv, which --demo reads. {holds}")
    raise PairtuneError(
        f"{place} has no train.csv, nor another file named train, dev or test. {holds} Name the "
        "files so, or give the path of one file."
    )


def choose_names(place: str, names: Iterable[str], notes: list[str]) -> dict[str, str]:
    """For each split, the one of these names that stands for it."""

    def rank(name: str) -> int:
        others = [word for word in _words(_stem(name)) if word not in (*_SPLIT_OF, "demo")]
        # MNLI's "matched" is the dev set that papers report first.
        return 0 if not others else 1 if others == ["matched"] else 2

    names, chosen = list(names), {}
    for split in SPLITS:
        found = [name for name in names if split_named(_stem(name)) == split]
        best = [name for name in found if rank(name) == min(map(rank, found))]
        if len(best) > 1:
            raise PairtuneError(
                f"{place} has more than one {split} split: {', '.join(best[:8])}. Keep one, and "
                "move or rename the rest."
            )
        if len(found) > 1:
            others = ", ".join([name for name in found if name != best[0]][:8])
            notes.append(f"{place}: {split} is {best[0]}, not {others}.")
        if best:
            chosen[split] = best[0]
    return chosen


def _whole(place: str, name: str, files: list[str]) -> list[str]:
    shard = _SHARD.search(_stem(files[0]))
    if shard and int(shard[1]) != len(files):
        raise PairtuneError(
            f"{place} has {len(files)} of the {int(shard[1])} parts of {name}. Download or copy "
            "it again."
        )
    return files
