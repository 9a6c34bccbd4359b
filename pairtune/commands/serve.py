"""`pairtune serve`: a checkpoint behind HTTP, until it is stopped."""

import os
import uuid
from contextlib import nullcontext
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from pairtune.commands.usage import Usage
from pairtune.config import Cascading, Scoring, names_an_llm
from pairtune.inference.llm.store import RequestBudget
from pairtune.runs.checkpoint import Checkpoint, open_fallback
from pairtune.utils.errors import require
from pairtune.utils.log import logger
from pairtune.utils.result import Summary
from pairtune.utils.settings import Count, settings
from pairtune.utils.wording import count

_KEY_VARIABLE = "PAIRTUNE_API_KEY"


@settings
class Settings(Scoring, Cascading):
    """Answer HTTP requests, in the formats of text-embeddings-inference and Cohere."""

    checkpoint: str | Path
    """A run, its best/, an exported folder, any transformers classifier, or an LLM's .toml."""
    host: str = "127.0.0.1"
    """The address to listen on. For any other, set a key in PAIRTUNE_API_KEY."""
    port: Annotated[int, Field(ge=0, lt=2**16)] = 8000
    """0 takes any that is free."""
    allow_host: str | None = None
    """With no key, further names that clients call this server by, separated by commas."""
    max_texts: Count = 2048
    """The most texts or pairs in a request."""
    max_body_mb: Annotated[float, Field(gt=0, le=4096)] = 10
    """The largest request, in megabytes."""
    max_queue: Count = 512
    """The most requests in hand at once."""


USAGE = Usage(
    "pairtune serve --checkpoint models/mine",
    {
        "Model and address": ("checkpoint", "host", "port", "allow_host"),
        "Limits": ("max_texts", "max_body_mb", "max_queue"),
        "The answers": ("threshold", "calibrated", "ensemble", "long_text"),
        "An LLM": ("fallback", "max_requests"),
        "Speed": ("device", "precision", "batch_size"),
    },
)


def serve(checkpoint: str | PathLike[str], **settings: Any) -> Summary:
    """Serve until Ctrl-C or SIGTERM, and then finish the requests in hand."""
    options = Settings(checkpoint=fspath(checkpoint), **settings)
    require("starlette", "serve", "Serving")
    require("uvicorn", "serve", "Serving")
    from pairtune.serving.access import RefuseOtherSites
    from pairtune.serving.app import Api
    from pairtune.serving.batcher import Batcher
    from pairtune.serving.cascade import Cascade
    from pairtune.serving.server import is_on_network, listen, run_until_stopped
    from pairtune.serving.service import Service

    key = os.environ.get(_KEY_VARIABLE, "").strip() or None
    with listen(options.host, options.port) as listener:
        name = str(options.checkpoint)
        budget = RequestBudget(
            options.max_requests, job=uuid.uuid4().hex
        )  # Each start is a new job.
        predictor = Checkpoint.find(name, budget).predictor(options)
        predictor.announce()
        fallback = None
        if options.fallback is not None:
            fallback = open_fallback(predictor, (name, options.fallback), budget)
        if names_an_llm(name) or names_an_llm(options.fallback):
            logger.info(f"The LLM will get at most {count(options.max_requests, 'request')}.")
        with (
            Batcher(predictor) as batcher,
            Batcher(fallback.second) if fallback else nullcontext() as second,
        ):
            cascade = Cascade(fallback, second) if fallback and second else None
            service = Service(batcher, name, options.max_texts, cascade)
            api = Api(service, key, int(options.max_body_mb * 1e6), options.max_queue)
            app: Any = api.app()
            if key is None:
                trusted = [each.strip() for each in (options.allow_host or "").split(",")]
                app = RefuseOtherSites(app, trusted, options.host, is_on_network(listener))
            if key is None and is_on_network(listener):
                logger.warning(
                    f"NO KEY IS SET: anyone who can reach {options.host} can use this model. "
                    f"Set {_KEY_VARIABLE}."
                )
            run_until_stopped(app, listener)
    counts = {"requests": api.answered, "rows": batcher.rows, "batches": batcher.batches}
    text = f"Stopped, after {count(api.answered, 'request')}."
    if fallback:
        return Summary(counts | fallback.facts(), f"{text} {fallback}")
    return Summary(counts, text)
