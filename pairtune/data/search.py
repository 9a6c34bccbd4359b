"""What a reranker's data is searched in and with: a `Corpus`, and a `FirstStage`."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from pairtune.data.run_file import RunFile
from pairtune.data.vocabulary import distinct_texts, text_key

USUAL_CANDIDATES = 20


@dataclass(frozen=True, eq=False)
class Corpus:
    """Texts with their ids. A file of queries is read as one too."""

    source: str
    ids: list[str]
    texts: list[str]

    @staticmethod
    def of_texts(source: str, texts: Iterable[str]) -> "Corpus":
        """Passages that have no ids, each once."""
        kept = distinct_texts(texts)
        return Corpus(source, [str(number) for number in range(1, len(kept) + 1)], kept)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def places(self) -> dict[str, int]:
        """Where each id is."""
        return {key: at for at, key in enumerate(self.ids)}

    def lacking(self, texts: Iterable[str]) -> list[str]:
        """Those of the texts that it does not have, whatever their case and spacing."""
        known = set(map(text_key, self.texts))
        return [text for text in distinct_texts(texts) if text_key(text) not in known]

    def with_texts(self, texts: list[str]) -> "Corpus":
        """The corpus with these passages at its end."""
        ids = [f"added-{number}" for number in range(1, len(texts) + 1)]
        return Corpus(self.source, self.ids + ids, self.texts + texts)

    def first(self, count: int) -> "Corpus":
        """Its first passages."""
        return Corpus(self.source, self.ids[:count], self.texts[:count])


@dataclass(frozen=True, eq=False)
class FirstStage:
    """The search whose best results a reranker puts in order: BM25, or the user's own results."""

    corpus: Corpus
    candidates: int
    """How many results each query gets."""
    run: RunFile | None = None

    @property
    def name(self) -> str:
        return self.run.source if self.run else "BM25"
