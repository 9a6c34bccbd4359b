"""The terms of the model that a run started from: its licence, and any non-commercial data."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub import metadata_load, try_to_load_from_cache

from pairtune.runs.layout import BEST, RECORD
from pairtune.runs.record import Record, read_record
from pairtune.utils.errors import PairtuneError

_MS_MARCO = "MS MARCO (for non-commercial research only)"
_XNLI = "XNLI (CC BY-NC 4.0)"
_ANLI = "ANLI (CC BY-NC 4.0)"

_NON_COMMERCIAL = {r"ms[-_ ]?marco|mmarco": _MS_MARCO, r"xnli": _XNLI, r"\banli\b": _ANLI}
"""A pattern for a data set's names on the Hub, and its terms."""

_DEFAULT_BASE_MODELS = {
    "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1": ("apache-2.0", (_MS_MARCO,)),
    "cross-encoder/ms-marco-MiniLM-L6-v2": ("apache-2.0", (_MS_MARCO,)),
    "cross-encoder/nli-deberta-v3-base": ("apache-2.0", ()),
    "cross-encoder/nli-deberta-v3-xsmall": ("apache-2.0", ()),
    "FacebookAI/xlm-roberta-base": ("mit", ()),
    "google-bert/bert-base-cased": ("apache-2.0", ()),
    "google-bert/bert-base-chinese": ("apache-2.0", ()),
    "google-bert/bert-base-multilingual-cased": ("apache-2.0", ()),
    "google-bert/bert-base-uncased": ("apache-2.0", ()),
    "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli": ("mit", (_ANLI,)),
    "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli": ("mit", (_XNLI,)),
    "sentence-transformers/all-MiniLM-L6-v2": ("apache-2.0", (_MS_MARCO,)),
    "sentence-transformers/all-mpnet-base-v2": ("apache-2.0", (_MS_MARCO,)),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": ("apache-2.0", ()),
}
"""The licence and the non-commercial data that each one's own card gives."""

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_MOST_ANCESTORS = 20
_DIGEST_LENGTH = 12


@dataclass(frozen=True)
class Terms:
    """What is known of the published model behind a run."""

    base_model: str | None = None
    """Its name on the Hub."""
    licence: str | None = None
    non_commercial_data: tuple[str, ...] = ()
    is_ancestor: bool = False
    """Whether the run started from a local model, which in turn came from it."""

    def metadata(self, record: Record) -> dict[str, Any]:
        """Entries for the front matter of the run's card, where `start_terms` finds them again."""
        return {
            "base_model": self.base_model,
            "base_model_license": self.licence,
            "base_model_is_ancestor": self.is_ancestor or None,
            "non_commercial_data": list(self.non_commercial_data) or None,
            "start_digest": record.model_digest[:_DIGEST_LENGTH],
        }


def start_terms(record: Record, best_folder: Path) -> Terms:
    """The terms of the base model. Nothing is downloaded, and what cannot be read is unknown."""
    # The base model may have been moved or deleted since the run's card was first written.
    own = _front_matter(best_folder / "README.md")
    if own.get("start_digest") == record.model_digest[:_DIGEST_LENGTH]:
        return _as_we_wrote(own)
    return _terms_of(record.config.model, _MOST_ANCESTORS)


def _terms_of(model: str, ancestors_left: int) -> Terms:
    path = Path(model).expanduser()
    if path.exists():
        return _terms_of_folder(path, ancestors_left)
    if model == "lstm" or not _HUB_NAME.fullmatch(model):
        return Terms()
    return _terms_on_hub(model)


def _terms_on_hub(name: str) -> Terms:
    """From the list of our default starts, or else from the model's card if that is cached."""
    for known, (licence, data) in _DEFAULT_BASE_MODELS.items():
        # The Hub ignores case, and still answers to the names that have no owner.
        if name.casefold() in (known.casefold(), known.partition("/")[2].casefold()):
            return Terms(name, licence, data)
    try:
        cached = try_to_load_from_cache(name, "README.md")
    except (OSError, ValueError):
        cached = None
    card = _front_matter(Path(cached)) if isinstance(cached, str) else {}
    return Terms(name, _licence_in(card), _data_in(card, name))


def _terms_of_folder(folder: Path, ancestors_left: int) -> Terms:
    """Of an earlier run, its best/, or a model that the user keeps locally."""
    if (folder / BEST).is_dir():
        folder = folder / BEST
    card = _front_matter(folder / "README.md")
    if "start_digest" in card:
        return replace(_as_we_wrote(card), is_ancestor=True)

    parent = next(iter(_strings(card.get("base_model"))), None)
    if parent is None and (folder.resolve().parent / RECORD).is_file():
        try:
            parent = read_record(folder.resolve().parent).config.model
        except PairtuneError:
            parent = None
    above = _terms_of(parent, ancestors_left - 1) if parent and ancestors_left else Terms()
    data = tuple(dict.fromkeys([*_data_in(card), *above.non_commercial_data]))
    if licence := _licence_in(card):  # A card with a licence of its own speaks for these weights.
        return Terms(None, licence, data)
    return replace(above, non_commercial_data=data, is_ancestor=True)


def _as_we_wrote(card: dict[str, Any]) -> Terms:
    names = [name for name in _strings(card.get("base_model")) if _HUB_NAME.fullmatch(name)]
    return Terms(
        base_model=next(iter(names), None),
        licence=", ".join(_strings(card.get("base_model_license"))) or None,
        non_commercial_data=tuple(_strings(card.get("non_commercial_data"))),
        is_ancestor=bool(card.get("base_model_is_ancestor")),
    )


def _licence_in(card: dict[str, Any]) -> str | None:
    return ", ".join(_strings(card.get("license_name") or card.get("license"))) or None


def _data_in(card: dict[str, Any], name: str = "") -> tuple[str, ...]:
    """The non-commercial data sets that a card lists, or that a model's name gives away."""
    names = " ".join([name, *_strings(card.get("datasets")), *_strings(card.get("base_model"))])
    found = _NON_COMMERCIAL.items()
    return tuple(terms for pattern, terms in found if re.search(pattern, names, re.IGNORECASE))


def _front_matter(card: Path) -> dict[str, Any]:
    """The YAML at the top of a model card; nothing if it is missing or cannot be read."""
    try:
        return metadata_load(card) or {}
    except Exception:  # Whatever the file system or the YAML parser raises.
        return {}


def _strings(entry: object) -> list[str]:
    """A card's entry, which may be one string or a list of them."""
    entries = entry if isinstance(entry, list) else [entry]
    return [each for each in entries if isinstance(each, str)]
