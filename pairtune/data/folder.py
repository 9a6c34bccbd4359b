"""Which files of a folder are data, and which are which split, going by their names."""

import re
from collections.abc import Callable, Iterable
from enum import IntEnum
from pathlib import Path, PurePosixPath

from pairtune.utils.errors import PairtuneError

SPLITS = {
    "train": ("train", "training", "trn"),
    "dev": ("dev", "val", "valid", "validation", "development", "testa"),
    "test": ("test", "testing", "tst", "testb"),
}
"""The words for each split. CoNLL-2003 calls its dev set testa."""
LONE = ""
"""In place of a split, for a file that is all of the data."""


class Content(IntEnum):
    """What a file's first rows hold. Of two files for one split, the later kind is the data."""

    OTHER = 0
    PAIRS = 1
    LABELLED_PAIRS = 2
    IDS = 3
    """Pairs of ids, whose tables of texts may pass for pairs themselves."""
    LABELLED_IDS = 4


Peek = Callable[[str], Content]
"""Looks at the first rows of the file of this name."""

_SPLIT_OF = {word: split for split, words in SPLITS.items() for word in words}
_EVAL = ("eval", "evaluation")
"""Dev, unless another word or another file says so."""
_SPLIT_FOLDERS = (*_SPLIT_OF, *_EVAL)
_JUDGEMENT_FOLDERS = ("qrels",)
"""Where BEIR keeps its splits, below the queries and the corpus."""

_FORMAT = (
    r"\.(csv|tsv|tab|psv|txt|dat|data|json|jsonl|ndjson|xlsx|xlsm|xls|parquet|pq|arrow|feather"
    r"|conll(u|x|up)?|iob2?|bio|bioes|bmes|qrels)"
)
_PACKED = r"\.(gz|bz2|xz|zst|zip)"
_SUFFIX = re.compile(rf"({_FORMAT})+({_PACKED})?$|{_PACKED}$")
_CONLL = re.compile(r"\.(conll|iob|bio|bmes)[^/]*$", re.IGNORECASE)
"""Beside a table of the same split, such a file is an annotation of it."""
_NOT_DATA = re.compile(
    r"readme|licen[cs]e|requirements|dataset_(infos?|dict)$|state$|(dev|test)_predictions$|^[.~_]"
)
_NEVER_DATA = re.compile(
    r"(~|\.(bak|backup|old|orig|tmp|temp|part|partial|crdownload|download|swp|lock|md5|sha\d*|dvc"
    r"|sig|log|out|err|py|pyc|ipynb|sh|bat|r|js|c|cpp|java|sql|ya?ml|toml|ini|cfg|conf|md|rst|html?"
    r"|pdf|docx?|png|jpe?g|svg|pkl|pickle|pt|pth|bin|safetensors|npy|npz|h5|idx|index|cache))$"
)
"""The endings of copies, programs and their products."""
_SHARD = re.compile(r"[-_]\d+-of-(\d+)(-[0-9a-f]+)?$")
_NUMBER_OR_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4})*|\d+")
_FIRST_TABLE = re.compile(r"table(a|1|left)|left|ltable|queries|query|topics")
_SECOND_TABLE = re.compile(
    r"table(b|2|right)|right|rtable|corpus|collection|docs|documents|passages"
)


def split_named(name: str) -> str | None:
    """The split that a name such as "validation", "SICK_train" or "news.dev" stands for."""
    words = _words(name)
    found = {_SPLIT_OF[word] for word in words if word in _SPLIT_OF}
    found = found or {"dev" for word in words if word in _EVAL}
    return found.pop() if len(found) == 1 else None


def split_value(cell: str) -> str | None:
    """The split that a cell of a split column stands for. SemEval calls its dev sets trials."""
    return "dev" if cell.casefold() == "trial" else split_named(cell[:100])


def is_only_a_split(file: str) -> bool:
    """Whether the name says a split and nothing else, as train.csv does."""
    return set(_words(_stem(file))) <= {*_SPLIT_FOLDERS, "demo"}


def name_difference(one: str, other: str) -> set[str]:
    """The words that only one of two files' names has."""
    return set(_words(_stem(one))) ^ set(_words(_stem(other)))


def table_side(file: str, in_a_split: bool = False) -> int | None:
    """0 for a file such as tableA.csv or queries.jsonl, and 1 for tableB.csv or corpus.jsonl.

    With `in_a_split`, the name may also say a split and more, as forum.queries.dev.tsv does.
    """
    words = [word for word in _words(_stem(file)) if not (in_a_split and word in _SPLIT_OF)]
    for name in ["".join(words), *(words[-1:] if in_a_split else ())]:
        if _FIRST_TABLE.fullmatch(name):
            return 0
        if _SECOND_TABLE.fullmatch(name):
            return 1
    return None


def holds_queries(file: str) -> bool:
    """Whether a file is named like a search's queries, which TREC calls topics."""
    return bool({"query", "queries", "topics"} & set(_words(_stem(file))))


def split_of_folder(file: Path) -> str | None:
    """The split that a file's folder is named after, as in train/pairs.qrels."""
    return _SPLIT_OF.get(file.absolute().parent.name.lower())


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[^\W\d_]+|\d+", spaced)


def _stem(file: str) -> str:
    """A file's name without the endings that say its format."""
    name = PurePosixPath(file).name
    return name[: len(_SUFFIX.sub("", name.lower()))]


def _is_excluded(name: str) -> bool:
    is_ours = name in ("run.json", "search.json")
    return is_ours or bool(_NOT_DATA.match(_stem(name)) or _NEVER_DATA.search(name))


def _has_usual_ending(file: str) -> bool:
    name = PurePosixPath(file).name.lower()
    return bool(_SUFFIX.search(name)) or name in _SPLIT_OF


def is_data(file: str) -> bool:
    """Whether a file is named like data: pairs.csv, and also news.train or train.txt.small."""
    name = PurePosixPath(file).name.lower()
    ends_in_a_split = name.rpartition(".")[2] in _SPLIT_OF
    has_format_inside = bool(re.search(rf"{_FORMAT}\.", name) and split_named(name))
    return (_has_usual_ending(name) or ends_in_a_split or has_format_inside) and not _is_excluded(
        name
    )


def list_folder(folder: Path) -> list[str]:
    """A folder's files, and those in its subfolders of splits, such as train/ or qrels/."""
    return [name for name in list_entries(folder) if not name.endswith("/")]


def list_entries(folder: Path) -> list[str]:
    """As `list_folder`, with every other subfolder too, written with a slash at its end."""

    def name_of(entry: Path) -> str:
        name = entry.relative_to(folder).as_posix()
        return f"{name}/" if entry.is_dir() else name

    try:
        entries = []
        for entry in sorted(folder.iterdir()):
            holds_splits = entry.name.lower() in (*_SPLIT_FOLDERS, *_JUDGEMENT_FOLDERS)
            entries += sorted(entry.iterdir()) if holds_splits and entry.is_dir() else [entry]
        return list(map(name_of, entries))
    except OSError as error:
        raise PairtuneError(f"{folder} cannot be listed ({error.strerror}).") from error


def files_near(file: Path) -> list[Path]:
    """The other data files in a file's folder and, for one in qrels/ or train/, above that."""
    folders = [file.parent]
    if file.absolute().parent.name.lower() in (*_SPLIT_FOLDERS, *_JUDGEMENT_FOLDERS):
        folders.append(file.parent.parent if file.parent.name else Path(".."))
    near = [each / name for each in folders for name in list_folder(each) if "/" not in name]
    return [other for other in near if is_data(other.name) and other != file]


def group_shards(files: Iterable[str]) -> dict[str, list[str]]:
    """The files that make up one whole: the shards of one name, or all in a folder like train/."""
    groups: dict[str, list[str]] = {}
    for file in sorted(files):
        parent, stem = PurePosixPath(file).parent, _stem(file)
        in_split_folder = parent.name.lower() in _SPLIT_FOLDERS
        whole = str(parent) if in_split_folder else file.replace(stem, _SHARD.sub("", stem))
        groups.setdefault(whole, []).append(file)
    return groups


def assign_files(
    place: str, files: Iterable[str], demo: bool, notes: list[str], peek: Peek | None = None
) -> dict[str, list[str]]:
    """Each split's files: one, or the shards of one. A lone file of no split has the key LONE.

    `place` is the folder's name in messages. `peek` settles between rivals by their content.
    """
    files = sorted(files)
    data = list(filter(is_data, files))
    data = [file for file in data if table_side(file) is None] or data
    wanted = [file for file in data if ("demo" in _words(_stem(file))) == demo]
    if peek and not demo:
        wanted += _splits_by_content(files, wanted, peek)
    groups = group_shards(wanted)
    peek_group = (lambda name: peek(groups[name][0])) if peek else None
    if chosen := choose_names(place, groups, notes, peek_group):
        found = {split: _all_shards(place, name, groups[name]) for split, name in chosen.items()}
        return _without_strangers(place, found, peek) if peek else found

    if len(wanted) == 1 or (not demo and len(data) == 1):
        return {LONE: wanted or data}
    if peek and len(wanted) < 6:
        contents = {file: peek(file) for file in wanted}
        best = [
            file
            for file in wanted
            if contents[file] == max(Content.LABELLED_PAIRS, *contents.values())
        ]
        if len(best) == 1:
            return {LONE: best}
    holds = f"It holds {', '.join(data[:8])}." if data else "It holds no data file."
    if demo:
        raise PairtuneError(f"{place} has no train_demo.csv, which --demo reads. {holds}")
    raise PairtuneError(
        f"{place} has no train.csv, nor another file named train, dev or test. {holds} Name the "
        "files so, pass --train_file, or give the path of one file."
    )


def _without_strangers(place: str, found: dict[str, list[str]], peek: Peek) -> dict[str, list[str]]:
    """Each split's files, if they are numbered parts of one whole.

    Of files with other names in a folder such as train/, one may be the sum of the rest.
    """

    def are_parts(files: list[str]) -> bool:
        return len({re.sub(_NUMBER_OR_UUID, "", file) for file in files}) == 1

    kept = {}
    for split, files in found.items():
        if not are_parts(files):
            files = [file for file in files if peek(file) >= Content.IDS] or files
        kept[split] = files
    _refuse_rivals(place, {split: files for split, files in kept.items() if not are_parts(files)})
    return kept


def _refuse_rivals(place: str, rivals: dict[str, list[str]]) -> None:
    """Stop if any split could be more than one file, and name all such splits."""
    if not rivals:
        return
    found = "; and ".join(
        f"more than one {split} split: {', '.join(files[:8])}" for split, files in rivals.items()
    )
    one = " ".join(f"--{split}_file {files[0]}" for split, files in rivals.items())
    joined = " ".join(f"--{split}_file {','.join(files)}" for split, files in rivals.items())
    raise PairtuneError(
        f"{place} has {found}. Choose one with {one}, or, "
        f"unless one file holds the rows of others, join them with {joined}"
    )


def _splits_by_content(files: list[str], data: list[str], peek: Peek) -> list[str]:
    """Files such as train.ner, whose ending is unknown, that fill a gap with labelled rows."""
    missing = set(SPLITS) - set(map(split_named, data))
    unknown = [
        f for f in files if not is_data(f) and not _is_excluded(PurePosixPath(f).name.lower())
    ]
    named = [file for file in unknown if split_named(file) in missing]
    return [file for file in named[:12] if peek(file) >= Content.LABELLED_PAIRS]


def choose_names(
    place: str, names: Iterable[str], notes: list[str], peek: Peek | None = None
) -> dict[str, str]:
    """For each split, the one of these names that stands for it."""
    names, chosen, unclear = list(names), {}, {}
    for split in SPLITS:
        found = [name for name in names if split_named(_stem(name)) == split]
        found = [name for name in found if not _CONLL.search(name)] or found
        if not found:
            continue
        best = [name for name in found if _rank(name) == min(map(_rank, found))]
        rivals = [name for name in found if name in best or re.search("label|gold", name.lower())]
        if peek and len(rivals) > 1:
            contents = {name: peek(name) for name in rivals}
            top = [name for name in rivals if contents[name] == max(contents.values())]
            best = [name for name in top if name in best] or top
        if len(best) > 1:
            unclear[split] = best
        elif len(found) > 1:
            others = ", ".join([name for name in found if name != best[0]][:8])
            notes.append(
                f"{place}: {split} is {best[0]}, not {others}. To change that: --{split}_file"
            )
        chosen[split] = best[0]
    _refuse_rivals(place, unclear)
    return chosen


def _rank(name: str) -> tuple[bool, bool, int]:
    """How plainly a name says its split. The least is the plainest."""
    words = _words(_stem(name))
    others = [word for word in words if word not in (*_SPLIT_FOLDERS, "demo")]
    says_only_eval = not _SPLIT_OF.keys() & words
    has_odd_ending = "." in PurePosixPath(name).name and not _has_usual_ending(name)
    if others == ["matched"]:  # MNLI's "matched" is the dev set that papers report first.
        return has_odd_ending, says_only_eval, 1
    return has_odd_ending, says_only_eval, 2 if others else 0


def _all_shards(place: str, name: str, files: list[str]) -> list[str]:
    """The files, unless their names say that there should be more."""
    shard = _SHARD.search(_stem(files[0]))
    if shard and int(shard[1]) != len(files):
        raise PairtuneError(
            f"{place} has {len(files)} of the {int(shard[1])} parts of {name}. Download or copy "
            "it again."
        )
    return files


def sample_folder() -> Path:
    """The sample set's folder: inside the package once it is built, data/sample in a checkout."""
    here = Path(__file__).resolve().parent
    for folder in (here / "sample", here.parent.parent / "data" / "sample"):
        if (folder / "train.csv").is_file():
            return folder
    raise PairtuneError(
        "The sample set is missing from this installation. Install pairtune again, or pass "
        "--data_dir with your own data."
    )
