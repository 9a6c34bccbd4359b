"""The Hugging Face Hub's errors, turned into messages that name the cause and the fix.

Errors are recognised by the names of their classes and by their HTTP status, since transformers
wraps them, and the HTTP library beneath the Hub's client differs between its versions.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from pairtune.utils.errors import PairtuneError, brief

_NO_CONNECTION = {
    "ConnectionError",
    "LocalEntryNotFoundError",
    "OfflineModeIsEnabled",
    "TimeoutError",
    "TransportError",
}


@contextmanager
def download_errors(kind: Literal["model", "data set"], name: str) -> Iterator[None]:
    """Turn a failure to download a model, its tokenizer or a data set into a PairtuneError."""
    try:
        with _quiet_retries():
            yield
    except (PairtuneError, MemoryError):
        raise
    except Exception as error:
        raise PairtuneError(_explain_download(kind, name, error)) from error


@contextmanager
def upload_errors(repository: str) -> Iterator[None]:
    """Turn a failure to upload into a PairtuneError."""
    try:
        with _quiet_retries():
            yield
    except (PairtuneError, MemoryError):
        raise
    except Exception as error:
        outage = why_unavailable(error)
        if outage:
            advice = f"the Hugging Face Hub {outage}. Check the network, or try again later."
        else:
            advice = f"{brief(error)}. Check that `hf auth login` has a token that may write there."
        raise PairtuneError(f"Could not upload to {repository}: {advice}") from error


def why_unavailable(error: BaseException) -> str | None:
    """What follows "the Hub" in a sentence about an outage. None if the error is of another kind.

    In an outage a cached copy may serve. After a refusal, such as of a gated model, it may not.
    """
    for status in _statuses(error):
        if status == 429:
            return "is limiting requests (HTTP 429)"
        if status == 408 or status >= 500:
            return f"is not answering (HTTP {status})"
    if not _statuses(error) and _class_names(error) & _NO_CONNECTION:
        return "is out of reach"
    return None


def _explain_download(kind: str, name: str, error: BaseException) -> str:
    """The message for a failed download."""
    classes, statuses = _class_names(error), set(_statuses(error))
    if "GatedRepoError" in classes:
        return (
            f"The {kind} {name} is gated. Accept its terms on its Hugging Face page, then run "
            "`hf auth login`."
        )
    if "RevisionNotFoundError" in classes:
        return f"The {kind} {name} has no such revision. Check what follows the @."
    if classes & {"RepositoryNotFoundError", "HFValidationError"} or statuses & {401, 403}:
        return (
            f"The {kind} {name} was not found: it is neither a folder nor a name that the Hugging "
            f"Face Hub will serve. Check the spelling; for a private {kind}, run `hf auth login`."
        )
    outage = why_unavailable(error)
    if outage:
        return (
            f"Could not reach the Hugging Face Hub for the {kind} {name}: it {outage}, and no "
            "complete copy is cached. Check the network (and HF_HUB_OFFLINE), try again later, or "
            f"pass a folder that holds the {kind}."
        )
    return f"Could not load the {kind} {name}: {brief(error)}"


def _causes(error: BaseException) -> list[BaseException]:
    """The error, and each one that led to it."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or link.__context__
    return chain


def _class_names(error: BaseException) -> set[str]:
    return {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}


def _statuses(error: BaseException) -> list[int]:
    responses = [getattr(cause, "response", None) for cause in _causes(error)]
    return [each.status_code for each in responses if each is not None]


@contextmanager
def _quiet_retries() -> Iterator[None]:
    """Hide the line that the Hub's client logs for each of its retries."""
    retries = logging.getLogger("huggingface_hub.utils._http")
    level = retries.level
    retries.setLevel(logging.ERROR)
    try:
        yield
    finally:
        retries.setLevel(level)
