"""Judgements: rows that say which passages are relevant, and that a search has yet to complete."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pairtune.data.labels import label_number, order_labels
from pairtune.data.ledger import Ledger
from pairtune.data.lookup import Lookup
from pairtune.data.pairs import Pairs, join
from pairtune.data.run_file import RunFile
from pairtune.data.search import USUAL_CANDIDATES, Corpus, FirstStage
from pairtune.data.settings import Reading
from pairtune.data.vocabulary import text_key
from pairtune.retrieval import matches
from pairtune.retrieval.corpus_files import corpus_of, read_corpus
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import count, excerpt

_QRELS = re.compile("qrel", re.IGNORECASE)
_NAMES_SHOWN = 5


@dataclass(frozen=True, eq=False)
class Grades:
    """Which labels mark a relevant passage, and the label of all others."""

    relevant: Collection[str]
    wrong: str

    @staticmethod
    def of(splits: Sequence[Pairs]) -> "Grades":
        """A number above 0 is relevant, and so is the yes of two words."""
        labels = order_labels(label for pairs in splits for label in pairs.labels)
        numbers = {label: label_number(label) for label in labels}
        if None not in numbers.values():
            zero = next((label for label in labels if numbers[label] == 0), "0")
            return Grades({label for label in labels if (numbers[label] or 0) > 0}, zero)
        try:
            yes, no = matches.two_labels(join(splits))
        except PairtuneError:
            raise PairtuneError(
                f"{splits[0].source} has the labels {names(labels)}, and nothing says which are "
                f"better. List them from wrong to best, as in --grades {','.join(labels[:5])}."
            ) from None
        return Grades({yes}, no)


def needs_first_stage(splits: Sequence[Pairs], options: Reading, has_corpus: bool) -> bool:
    """Whether ranking data lists what is relevant, and not each query's candidates."""
    if options.corpus == "none" or options.mine_negatives == 0 or splits[0].text_b is None:
        return False
    if options.corpus or options.run_file:
        return True
    if splits[0].first_stage is not None:
        return False
    if options.candidates or options.mine_negatives:
        return True
    schema = splits[0].schema
    is_trec = schema and schema.header is None and schema.width == 4
    if has_corpus and (is_trec or _QRELS.search(splits[0].source)):
        return True
    return matches.only_matches(list(splits)) and (has_corpus or not options.max_rows)


def open_first_stage(
    splits: Sequence[Pairs], options: Reading, lookup: Lookup | None, ledger: Ledger
) -> FirstStage:
    """The search for these judgements. `lookup` is the table that their passages' ids point to."""
    ledger.use_flags("corpus", "run_file", "candidates")
    passages = [text for pairs in splits for text in pairs.text_b or ()]
    if lookup:
        corpus = corpus_of(lookup)
    elif options.corpus:
        corpus = read_corpus(options.corpus, options, ledger, known_texts=passages)
        ledger.use_flags("id_column")
        if lacking := corpus.lacking(passages):
            ledger.warnings.append(
                f"{corpus.source} lacks {count(len(lacking), 'judged passage')}, now added to it: "
                f"{names(lacking)}."
            )
            corpus = corpus.with_texts(lacking)
    else:
        corpus = Corpus.of_texts("", passages)
    if options.run_file is None:
        return FirstStage(corpus, options.candidates or USUAL_CANDIDATES)
    if not corpus.source or not (splits[0].id_a or splits[0].queries):
        raise PairtuneError(
            "--run_file names queries and passages by their ids. Give the passages with --corpus, "
            f"and name the queries' ids in {splits[0].source} with --query_column."
        )
    run = RunFile.read(options.run_file, ledger)
    return FirstStage(corpus, options.candidates or USUAL_CANDIDATES, run)


def usable_judgements(splits: dict[str, Pairs], ledger: Ledger) -> dict[str, Pairs]:
    """The rows of the queries that can be learnt from or scored. The others are named."""
    if not any(any(pairs.labels) for pairs in splits.values()):
        splits = {name: matches.as_matches(pairs) for name, pairs in splits.items()}
    grades, kept = Grades.of(list(splits.values())), dict[str, Any]()
    held_out = [pairs for name, pairs in splits.items() if name != "train"]
    held_out_queries = {text_key(text) for pairs in held_out for text in pairs.text_a}
    for name, pairs in splits.items():
        pairs = replace(pairs, queries=pairs.queries or pairs.id_a)
        if not any(pairs.labels):
            kept[name] = pairs
            continue
        is_relevant = np.array([label in grades.relevant for label in pairs.labels])
        is_answered = np.bincount(pairs.groups, is_relevant)[pairs.groups] > 0
        reasons = {
            "with no text, or not in the table of queries": [not text for text in pairs.text_a],
            "with no relevant passage": ~is_answered,
            "also in dev or test": [
                name == "train" and text_key(text) in held_out_queries for text in pairs.text_a
            ],
        }
        keep = np.ones(len(pairs), bool)
        for why, is_so in reasons.items():
            leave_out(pairs, np.flatnonzero(keep & is_so), why, ledger)
            keep &= ~np.array(is_so)
        if not keep.any():
            raise PairtuneError(
                f"{pairs.source} has no query of its own with a relevant passage. Check its "
                "grades, and that its queries are not those of another split."
            )
        kept[name] = pairs.take(np.flatnonzero(keep))
        _tell_of_missing_passages(kept[name], ledger)
    return kept


def leave_out(pairs: Pairs, rows: np.ndarray, why: str, ledger: Ledger) -> None:
    """Count and name the queries of these rows."""
    queries = list(dict.fromkeys((pairs.queries or pairs.text_a)[row] for row in rows))
    if queries:
        how_many = f"{len(queries):,} {'query' if len(queries) == 1 else 'queries'}"
        ledger.warnings.append(f"{pairs.source}: left out {how_many} {why}: {names(queries)}.")
        ledger.skip("rows", f"{pairs.source}, those of {how_many}", why)


def names(items: Sequence[str]) -> str:
    """The first few, for a message."""
    text = ", ".join(repr(excerpt(each, 40)) for each in items[:_NAMES_SHOWN])
    more = len(items) - _NAMES_SHOWN
    return f"{text} and {more:,} more" if more > 0 else text


def _tell_of_missing_passages(pairs: Pairs, ledger: Ledger) -> None:
    rows = [row for row, text in enumerate(pairs.text_b or ()) if not text]
    if rows and pairs.id_b:
        ids = list(dict.fromkeys(pairs.id_b[row] for row in rows))
        ledger.warnings.append(
            f"{pairs.where(rows[0])}: the corpus has no text for {count(len(ids), 'id')}: "
            f"{names(ids)}. A relevant one counts as missed."
        )
