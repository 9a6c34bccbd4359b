"""An engine and examples for it, without the files of a whole run."""

from dataclasses import replace

import numpy as np
import torch
from networks import tokens_for
from tiny import made_up_rows

from pairtune import Config
from pairtune.data.tokens.tokenizer import load_tokenizer
from pairtune.models.build import build_network
from pairtune.models.hardware import Hardware
from pairtune.models.loading import load_pretrained
from pairtune.models.spec import Spec
from pairtune.tasks.base import task_of
from pairtune.training.distributed import World
from pairtune.training.engine import Engine, Examples

CPU = Hardware(torch.device("cpu"), "fp32")
SPEC = Spec("classification", ("no", "yes"), 128)
_LABELS = {"classification": SPEC.labels, "regression": (), "ranking": ("0", "1")}


def engine_for(model, hardware=CPU, task="classification", encoder="cross", **settings):
    config, tokenizer = Config(**settings), load_tokenizer(model)
    spec = replace(SPEC, task=task, labels=_LABELS[task], encoder=encoder)
    pretrained = load_pretrained(model, spec, tokenizer, config.dropout)
    network = build_network(pretrained.model, tokenizer, hardware, spec.max_length)
    engine = Engine(network, task_of(spec), config, hardware, World())
    engine.start(pretrained.start(0), config.layer_decay or 1.0)
    return engine


def examples_for(family, count, most_words=6, apart=False):
    first, second, labels = zip(*made_up_rows(count, most_words=most_words), strict=True)
    tokens = tokens_for(family, list(first), list(second), apart)
    targets = np.array([label == "yes" for label in labels], np.float32)
    return Examples(tokens, targets, np.ones_like(targets), np.arange(count))
