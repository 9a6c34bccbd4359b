"""Sentence embeddings, which find records that say the same thing in other words."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pairtune.config import Running, Scoring
from pairtune.data.language import detect_language
from pairtune.data.pairs import Pairs
from pairtune.inference.network_scorer import NetworkScorer
from pairtune.inference.predictor import Predictor
from pairtune.inference.scorer import Scorer
from pairtune.models.model import Model
from pairtune.models.spec import Spec
from pairtune.runs.checkpoint import Checkpoint
from pairtune.utils.blocks import in_blocks
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet

_TOKENS = 48
"""A record's start says what it is about. Its details are left to the trigrams."""


def choose_embedder(
    name: str | None, predictor: Predictor | None, texts: Sequence[str], running: Running
) -> Scorer | None:
    """The encoder that --embedder names, a bi-encoder itself, or one for the texts' language."""
    if name is not None and name.lower() == "none":
        return None
    if name is None and predictor and predictor.spec.encoder == "bi":
        return predictor.scorer
    from pairtune.training.auto.catalog import sentence_encoder

    chosen = name or sentence_encoder(detect_language(Pairs.of(list(texts), None)))
    try:
        embedder = _open_embedder(chosen, running)
    except PairtuneError as error:
        if name:
            raise
        logger.warning(f"Records are compared by spelling alone, which misses paraphrases. {error}")
        return None
    logger.info(f"Records are compared by spelling, and by {chosen}. To change that: --embedder")
    return embedder


def _open_embedder(name: str, running: Running) -> Scorer:
    """Any transformers encoder as a mean-pooled bi-encoder, whose head is of no use."""
    with quiet():
        model = Model(Checkpoint.find(name).model)
        model.set_head(Spec(task="regression", labels=(), max_length=_TOKENS, encoder="bi"))
        return NetworkScorer.open([model], replace(Scoring(**vars(running)), packed=True))


def embed(texts: Sequence[str], embedder: Scorer) -> np.ndarray:
    """A unit vector for each text, in 16 bits. Case is dropped, so that it changes no candidate."""
    reads_start = embedder.truncating().but(max_length=min(_TOKENS, embedder.spec.max_length))
    parts = []
    with Progress("Embedding", len(texts), unit="record") as progress:
        for rows in in_blocks(len(texts)):
            block = Pairs.of([texts[row].lower() for row in rows], None)
            with quiet():
                vectors = reads_start.vectors(block)
            parts.append((vectors / np.linalg.norm(vectors, axis=1)[:, None]).astype(np.float16))
            progress.advance(len(rows))
    return np.concatenate(parts)
