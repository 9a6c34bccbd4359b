"""A model for other people: a folder that holds nothing of the data, and its upload."""

import re
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import HfApi

from pairtune.models import lstm
from pairtune.models.build import brief
from pairtune.models.model import Model
from pairtune.models.spec import Spec
from pairtune.models.stock import last_linear
from pairtune.utils.errors import PairtuneError


def write_shared(folder: Path, model: Model, one_logit: bool) -> Spec:
    """Save the model for other libraries, and return the checkpoint's own spec."""
    module, spec = model.module, model.spec
    if module.config.model_type == lstm.FAMILY:
        raise PairtuneError("Only pairtune opens its LSTM. To share it, copy the run's best/.")
    if one_logit:
        model.spec = _to_one_logit(module, spec, model.name)
    model.save(folder)
    return spec


@torch.no_grad()
def _to_one_logit(model: Any, spec: Spec, name: str) -> Spec:
    """The softmax of two logits is the sigmoid of their difference."""
    task = spec.as_task
    task.require_two_classes("--one_logit")
    if spec.encoder == "bi" or spec.single_text:
        raise PairtuneError(
            f"--one_logit makes a reranker, but {name} is no cross-encoder of pairs."
        )
    margin = torch.from_numpy(task.as_score(name)).T
    for parameter in last_linear(model).parameters():
        parameter.data = (margin @ parameter.double()).float()
    grades = sorted(task.labels, key=lambda label: label == task.positive)
    ranker = spec.but(
        task="ranking", labels=grades, temperature=None, threshold=None, decision=None
    )
    (output,), config = ranker.as_task.head.names, model.config
    config.id2label, config.label2id = {0: output}, {output: 0}
    return ranker


def require_repository(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII):
        raise PairtuneError(f"--push_to_hub is {name!r}, but should be OWNER/NAME.")


def push(folder: Path, files: list[str], name: str, public: bool) -> str:
    """Upload these files and no others, in one commit. Returns the model's address."""
    hub = HfApi()
    try:
        address = hub.create_repo(name, private=not public, exist_ok=True)
        # A repository that was there already keeps its own visibility.
        if not public and not hub.model_info(name).private:
            raise PairtuneError(
                f"{name} exists and is public, so nothing was uploaded. Pass --public, or choose "
                "another name."
            )
        hub.upload_folder(
            repo_id=name,
            folder_path=folder,
            allow_patterns=files,
            commit_message="Upload a model trained with pairtune",
        )
    except PairtuneError:
        raise
    except Exception as error:  # The HTTP library beneath the Hub's client differs by version.
        raise PairtuneError(
            f"Could not upload to {name}: {brief(error)}. Check the network, and that "
            "`hf auth login` has a token that may write there."
        ) from error
    return str(address)
