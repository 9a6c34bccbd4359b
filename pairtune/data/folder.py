"""Which files are which split, going by their names."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from pairtune.utils.errors import PairtuneError

SPLITS = {
    "train": ("train", "training"),
    "dev": ("dev", "val", "valid", "validation", "development"),
    "test": ("test", "testing"),
}
_SPLIT_OF = {word: split for split, words in SPLITS.items() for word in words}
_EVAL = ("eval", "evaluation")
"""Dev, unless another word or another file says so."""
_CONLL = re.compile(r"\.(conll|iob|bio|bmes)[^/]*$", re.IGNORECASE)
"""Beside a table of the same split, such a file is an annotation of it."""
_SUFFIX = re.compile(
    r"(\.(csv|tsv|tab|psv|txt|dat|data|json|jsonl|ndjson|xlsx|xlsm|xls|parquet|pq|arrow|feather"
    r"|conll[ux]?|iob2?|bio|bioes|bmes))+"
    r"(\.(gz|bz2|xz|zst|zip))?$|\.(gz|bz2|xz|zst|zip)$"
)
_NOT_DATA = re.compile(
    r"readme|licen[cs]e|requirements|dataset_(infos?|dict)$|state$|(dev|test)_predictions$|^[.~_]"
)
_SHARD = re.compile(r"[-_]\d+-of-(\d+)(-[0-9a-f]+)?$")


def split_named(name: str) -> str | None:
    """The split that a name such as "validation" or "SICK_train" stands for."""
    words = _words(name)
    found = {_SPLIT_OF[word] for word in words if word in _SPLIT_OF}
    found = found or {"dev" for word in words if word in _EVAL}
    return found.pop() if len(found) == 1 else None


def is_eval(file: str) -> bool:
    return split_named(file) == "dev" and not _SPLIT_OF.keys() & _words(file)


def split_value(cell: str) -> str | None:
    """The split that a cell of a split column stands for. SemEval calls its dev sets trials."""
    return "dev" if cell.casefold() == "trial" else split_named(cell[:100])


def table_side(file: str) -> int | None:
    """0 for a file such as tableA.csv, and 1 for tableB.csv."""
    name = re.fullmatch(
        r"(?:table)?(a|left|1|ltable)|(?:table)?(b|right|2|rtable)", "".join(_words(_stem(file)))
    )
    return int(name[1] is None) if name and len(name[0]) > 1 else None


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[^\W\d_]+|\d+", spaced)


def _stem(file: str) -> str:
    name = PurePosixPath(file).name
    return name[: len(_SUFFIX.sub("", name.lower()))]


def is_data(file: str) -> bool:
    name, stem = PurePosixPath(file).name.lower(), _stem(file).lower()
    named = _SUFFIX.search(name) or name in _SPLIT_OF
    return bool(named) and name not in ("run.json", "search.json") and not _NOT_DATA.match(stem)


def list_folder(folder: Path) -> list[str]:
    """Its files, and those in subfolders such as train/."""
    try:
        entries = list(folder.iterdir())
        for inner in [e for e in entries if e.name.lower() in (*_SPLIT_OF, *_EVAL) and e.is_dir()]:
            entries += inner.iterdir()
        return [entry.relative_to(folder).as_posix() for entry in entries if not entry.is_dir()]
    except OSError as error:
        raise PairtuneError(f"{folder} cannot be listed ({error.strerror}).") from error


def assign_files(
    place: str,
    files: Iterable[str],
    demo: bool,
    notes: list[str],
    worth: Callable[[str], int] | None = None,
) -> dict[str, list[str]]:
    """Each split's files: one, or the shards of one. A lone file of no split has the key "".

    `worth` settles between rivals: 2 for a file of labelled pairs, 1 for pairs, else 0.
    """
    data = sorted(filter(is_data, files))
    data = [file for file in data if table_side(file) is None] or data
    wanted = [file for file in data if ("demo" in _words(_stem(file))) == demo]
    found: dict[str, list[str]] = {}
    for file in wanted:
        parent, stem = PurePosixPath(file).parent, _stem(file)
        whole = file.replace(stem, _SHARD.sub("", stem))
        in_folder = parent.name.lower() in (*_SPLIT_OF, *_EVAL)
        found.setdefault(str(parent) if in_folder else whole, []).append(file)
    if chosen := choose_names(place, found, notes, worth and (lambda name: worth(found[name][0]))):
        return {split: _whole(place, name, found[name]) for split, name in chosen.items()}
    if len(wanted) == 1 or (not demo and len(data) == 1):
        return {"": wanted or data}
    if worth and len(wanted) < 6 and len(pairs := [f for f in wanted if worth(f) == 2]) == 1:
        return {"": pairs}
    holds = f"It holds {', '.join(data[:8])}." if data else "It holds no data file."
    if demo:
        raise PairtuneError(f"{place} has no train_demo.csv, which --demo reads. {holds}")
    raise PairtuneError(
        f"{place} has no train.csv, nor another file named train, dev or test. {holds} Name the "
        "files so, pass --train_file, or give the path of one file."
    )


def choose_names(
    place: str, names: Iterable[str], notes: list[str], worth: Callable[[str], int] | None = None
) -> dict[str, str]:
    """For each split, the one of these names that stands for it."""

    def rank(name: str) -> int:
        words = _words(_stem(name))
        others = [word for word in words if word not in (*_SPLIT_OF, "demo")]
        if is_eval(name):
            return 3 if len(others) == 1 else 4
        # MNLI's "matched" is the dev set that papers report first.
        return 0 if not others else 1 if others == ["matched"] else 2

    names, chosen = list(names), {}
    for split in SPLITS:
        found = [name for name in names if split_named(_stem(name)) == split]
        found = [name for name in found if not _CONLL.search(name)] or found
        best = [name for name in found if rank(name) == min(map(rank, found))]
        rivals = [name for name in found if name in best or re.search("label|gold", name.lower())]
        if worth and len(rivals) > 1:
            worths = {name: worth(name) for name in rivals}
            top = [name for name in rivals if worths[name] == max(worths.values())]
            best = [name for name in top if name in best] or top
        if len(best) > 1:
            raise PairtuneError(
                f"{place} has more than one {split} split: {', '.join(best[:8])}. Choose one "
                f"with --{split}_file, or move the rest."
            )
        if len(found) > 1:
            others = ", ".join([name for name in found if name != best[0]][:8])
            notes.append(
                f"{place}: {split} is {best[0]}, not {others}. To change that: --{split}_file"
            )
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


def sample_folder() -> Path:
    """Inside the package once it is built; data/sample in a checkout."""
    here = Path(__file__).resolve().parent
    for folder in (here / "sample", here.parent.parent / "data" / "sample"):
        if (folder / "train.csv").is_file():
            return folder
    raise PairtuneError(
        "The sample set is missing from this installation. Install pairtune again, or pass "
        "--data_dir with your own data."
    )
