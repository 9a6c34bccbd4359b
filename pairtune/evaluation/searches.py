"""A search as a contender in `compare`: the first stage, a TREC run, or a column of scores."""

import math
from dataclasses import replace

from pairtune.config import names_an_llm
from pairtune.data.ledger import Ledger
from pairtune.data.numbers import loose_number
from pairtune.data.pairs import Pairs
from pairtune.data.run_file import RunFile
from pairtune.data.table import shown
from pairtune.evaluation.first_stage import FIRST_STAGE, search_outputs
from pairtune.evaluation.intervals import BLOCKS
from pairtune.evaluation.subgroups import column_values
from pairtune.tasks import Ranking
from pairtune.tasks.base import Task
from pairtune.tasks.metrics import Tally
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.log import logger

_COLUMN = "column:"


def is_a_search(name: str) -> bool:
    """Whether a contender is no checkpoint. That is a folder, a name on the Hub, or an LLM."""
    path = expand(name)
    if names_an_llm(name):
        return False
    if name in (FIRST_STAGE, "bm25"):
        return not path.is_dir()
    is_part_of_a_model = path.suffix in (".json", ".safetensors", ".onnx", ".bin", ".html")
    return name.startswith(_COLUMN) or (path.is_file() and not is_part_of_a_model)


def tally_of(name: str, task: Task, pairs: Pairs, metric: str) -> Tally:
    """The sums behind a search's score on the queries of these rows."""
    if not isinstance(task, Ranking) or metric == "loss":
        raise PairtuneError(
            f"{name} is no checkpoint. A search's results can be compared only with a ranker, and "
            "not by its loss."
        )
    if name.startswith(_COLUMN):
        pairs = replace(pairs, first_stage=_column(pairs, name.removeprefix(_COLUMN)))
    elif expand(name).is_file():
        pairs = _as_run_ranks(pairs, task, RunFile.read(name, Ledger()))
    elif pairs.first_stage is None:
        raise PairtuneError(
            f"{pairs.source} has no first stage. Pass --corpus, or name a column as column:NAME."
        )
    return task.tallies(search_outputs(pairs), pairs, BLOCKS)[0]


def _column(pairs: Pairs, name: str) -> list[float]:
    scores = []
    for row, cell in enumerate(column_values(pairs, name)):
        score = loose_number(cell)
        if score is None:
            raise PairtuneError(
                f"{pairs.where(row)}: {shown(cell)}, in {name!r}, is not a number. Mend it."
            )
        scores.append(score)
    return scores


def _as_run_ranks(pairs: Pairs, task: Ranking, run: RunFile) -> Pairs:
    """The same queries, each with all that the run returns and all that is relevant."""
    if not (pairs.queries and pairs.id_b):
        raise PairtuneError(
            f"{run.source} names queries and passages by id, and {pairs.source} has no ids. Give "
            "judgements with ids, or put the scores in a column and name it as column:NAME."
        )
    scores = {
        (query, hit.doc_id): hit.score
        for query in dict.fromkeys(pairs.queries)
        for hit in run.hits.get(query, [])
    }
    if not scores:
        raise PairtuneError(
            f"{run.source} has no results for any query of {pairs.source}, such as "
            f"{pairs.queries[0]!r}."
        )
    if lacking := set(pairs.queries) - run.hits.keys():
        logger.warning(f"{run.source} lacks {len(lacking):,} of the queries, which score 0.")
    own = [scores.pop(ids, -math.inf) for ids in zip(pairs.queries, pairs.id_b, strict=True)]
    a_row_of = {query: row for row, query in enumerate(pairs.queries)}
    return replace(
        pairs.take([*range(len(pairs)), *(a_row_of[query] for query, _ in scores)]),
        labels=[*pairs.labels, *[task.labels[0]] * len(scores)],
        first_stage=[*own, *scores.values()],
    )
