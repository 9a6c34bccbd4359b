"""`pairtune rerank`: search a corpus for each query, and put the results in the model's order."""

from collections.abc import Iterator
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from pairtune.batch.job import Job
from pairtune.commands.usage import Usage
from pairtune.config import BatchScoring, Workers
from pairtune.data.ledger import Ledger
from pairtune.data.pairs import Pairs
from pairtune.data.rows_result import Rows
from pairtune.data.run_file import (
    RUN_ENDINGS,
    RunFile,
    require_trec_ids,
    trec_order,
    write_run,
)
from pairtune.data.schema import Schema
from pairtune.data.search import USUAL_CANDIDATES, Corpus, FirstStage
from pairtune.data.settings import Reading
from pairtune.data.writers import output_path
from pairtune.inference.inputs import InputReader
from pairtune.inference.predictions import Predictions
from pairtune.inference.predictor import Predictor
from pairtune.retrieval.corpus_files import read_corpus
from pairtune.retrieval.first_stage import retrieve
from pairtune.retrieval.index import Results
from pairtune.retrieval.judgements import names
from pairtune.runs.checkpoint import Checkpoint
from pairtune.tasks import Ranking
from pairtune.utils.blocks import in_blocks
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.result import Result, Summary
from pairtune.utils.settings import Count, narrow, settings
from pairtune.utils.wording import count

_COLUMNS = ["query_id", "doc_id", "rank", "score", "first_stage_rank", "query", "passage"]
_BLOCK_ROWS = 2000


@settings
class Settings(Workers):
    """Search a corpus for each query, and rerank the results."""

    checkpoint: str | Path
    """A run folder, its best/, an exported folder, or any reranker."""
    file: str | Path | None = None
    """The queries: one a line, or a table of ids and texts."""
    corpus: str | None = None
    """The passages: a table of ids and texts."""
    run_file: str | None = None
    """Your own search's results, as a TREC run. Default: BM25's."""
    candidates: Annotated[int, Field(ge=1, le=1000)] | None = None
    """The results of each query that are reranked. Default: as in training, or 20."""
    output: str | Path | None = None
    """A .trec run, or a .csv, .tsv, .jsonl or .xlsx table. Default: CSV on stdout."""
    top: Count | None = None
    """Results to keep for each query. Default: all the candidates."""
    overwrite: bool = False
    """Replace the output if it exists."""
    text_a_column: str | None = None
    """The queries' column: a name, or a position counted from 1. a,b joins two columns."""
    text_b_column: str | None = None
    """The passages' column."""
    id_column: str | None = None
    """The id column: NAME, or A,B for the queries and the passages. `none`: row numbers."""
    context_column: str | None = None
    """`none`, for a model that was trained with a third text."""
    header: Literal["auto", "yes", "no"] = "auto"
    """Whether the first row of the queries names the columns."""
    encoding: str | None = None
    """The files' encoding, such as utf-8, cp1252 or gbk."""


USAGE = Usage(
    "pairtune rerank --checkpoint models/ranker --corpus docs.csv --file queries.txt",
    {
        "Model and data": ("checkpoint", "corpus", "file", "output", "overwrite"),
        "The search": ("run_file", "candidates", "top"),
        "If the columns are not found": ("text_a_column", "text_b_column", "id_column"),
        "Speed": ("device", "precision", "workers", "resume"),
    },
)


def rerank(
    checkpoint: str | PathLike[str],
    file: Any = None,
    output: str | PathLike[str] | None = None,
    *,
    corpus: Any = None,
    **settings: Any,
) -> Result:
    """Rerank the results of each query in `file`. It and `corpus` are paths or DataFrames.

    The rows go to `output`. Without one, they are in the result, as `result["results"]`.
    """
    options = Settings(checkpoint=fspath(checkpoint), **settings)
    if file is None or corpus is None:
        raise PairtuneError("Name the queries with --file, and the passages with --corpus.")
    reading = Reading.of(options)
    found, path = Checkpoint.find(checkpoint), None
    if output is not None:
        inputs = [corpus, file, options.run_file, *found.protected_inputs(file, reading, output)]
        path = output_path(output, overwrite=options.overwrite, inputs=inputs, also=RUN_ENDINGS)
    predictor = found.predictor(narrow(BatchScoring, vars(options)))
    if predictor.spec.single_text:
        raise PairtuneError(f"{checkpoint} takes single texts, so it cannot rank passages.")
    InputReader(predictor.spec, reading).refuse_context("`rerank`")
    if predictor.task.classes:
        predictor = predictor.for_task(Ranking(("0", "1")))

    ledger, trained = Ledger(reading), predictor.spec.reading or Schema()
    ledger.use_flags("text_a_column", "text_b_column", "id_column", "run_file", "candidates")
    ledger.use_flags("header")
    queries = read_corpus(file, reading, ledger, side=0, trained_on=trained.text_a)
    passages = read_corpus(corpus, reading, ledger, trained_on=trained.text_b)
    run = RunFile.read(options.run_file, ledger) if options.run_file else None
    candidates = options.candidates or (found.record and found.record.config.candidates)
    stage = FirstStage(passages, candidates or USUAL_CANDIDATES, run)
    results = retrieve(stage, queries.ids, queries.texts)
    if lacking := [key for key, each in zip(queries.ids, results, strict=True) if not each]:
        ledger.warnings.append(
            f"{stage.name} has no results for {len(lacking):,} of the queries: {names(lacking)}."
        )
    ledger.tell()
    is_trec = path is not None and path.suffix.lower() in RUN_ENDINGS
    if is_trec:
        require_trec_ids([*queries.ids, *(passages.ids[at] for each in results for at, _ in each)])

    job = Job.for_file(options, path)
    chunks = _reranked(job, predictor, queries, stage, results, options.top)
    if path is None:
        return Rows(_COLUMNS, job.closed_after(chunks), key="results")
    with job:
        if is_trec:
            rows = write_run(path, (row[:4] for chunk in chunks for row in chunk))
        else:
            rows = Predictions(_COLUMNS, chunks).write(path)
    return Summary({"rows": rows, "output": str(path)}, f"Wrote {count(rows, 'result')} to {path}.")


def _reranked(
    job: Job,
    predictor: Predictor,
    queries: Corpus,
    stage: FirstStage,
    results: list[Results],
    top: int | None,
) -> Iterator[list[list[Any]]]:
    """The rows of the output, for a block of queries at a time."""
    corpus, blocks = stage.corpus, in_blocks(len(queries), max(1, _BLOCK_ROWS // stage.candidates))
    candidates = (
        Pairs.of(
            [queries.texts[at] for at in block for _ in results[at]],
            [corpus.texts[place] for at in block for place, _ in results[at]],
        )
        for block in blocks
    )
    with Progress("Reranking", len(blocks)) as bar:
        for block, (outputs, _) in zip(blocks, job.answers(predictor, candidates), strict=True):
            # Logits, since the probabilities of several good passages may all round to 1.
            logits = outputs[:, 0]
            ends = np.cumsum([len(results[at]) for at in block])
            rows = []
            for at, scores in zip(block, np.split(logits, ends[:-1]), strict=True):
                best = trec_order(scores, [corpus.ids[place] for place, _ in results[at]])[:top]
                for rank, earlier in enumerate(best, 1):
                    place, score = results[at][earlier][0], float(f"{scores[earlier]:.9g}")
                    texts = queries.texts[at], corpus.texts[place]
                    rows.append(
                        [queries.ids[at], corpus.ids[place], rank, score, earlier + 1, *texts]
                    )
            yield rows
            bar.advance()
