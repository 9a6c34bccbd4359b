"""An engine and examples for it, without the files of a whole run."""

from dataclasses import replace

import numpy as np
import torch
from networks import tokens_for
from tiny import made_up_rows, random_classifier, tokenizer_for
from torch.nn.functional import cross_entropy

from pairtune import Config
from pairtune.data.tokens.tokenizer import load_tokenizer
from pairtune.models.bi_encoder import named_weights
from pairtune.models.build import build_network
from pairtune.models.devices import Hardware
from pairtune.models.model import Model
from pairtune.models.spec import Spec
from pairtune.training.distributed import World
from pairtune.training.engine import Engine, Examples

CPU = Hardware(torch.device("cpu"), "fp32")
SPEC = Spec(task="classification", labels=("no", "yes"), max_length=128)
_LABELS = {"classification": SPEC.labels, "regression": (), "ranking": ("0", "1")}


def engine_for(model, hardware=CPU, task="classification", encoder="cross", **settings):
    config, tokenizer = Config(**settings), load_tokenizer(model)
    spec = SPEC.but(task=task, labels=_LABELS[task], encoder=encoder)
    pretrained = Model(model)
    pretrained.tokenizer = tokenizer
    pretrained.set_head(spec, config.dropout)
    network = build_network(pretrained.module, tokenizer, hardware, spec.max_length)
    engine = Engine(network, spec.as_task, config, hardware, World())
    engine.start(pretrained.initial_weights(0), config.layer_decay or 1.0)
    return engine


def examples_for(family, count, most_words=6, apart=False):
    first, second, labels = zip(*made_up_rows(count, most_words=most_words), strict=True)
    tokens = tokens_for(family, list(first), list(second), apart)
    targets = np.array([label == "yes" for label in labels], np.float32)
    return Examples(tokens, targets, np.ones_like(targets), np.arange(count))


class SoftLabels:
    """A toy task whose target is a distribution over three classes."""

    outputs, per_token, list_size = 3, False, 1

    def loss(self, outputs, targets):
        return cross_entropy(outputs, targets, reduction="none")

    def correct(self, outputs, targets):
        return (outputs.argmax(1) == targets.argmax(1)).float()

    def examples(self, family, count):
        targets = np.random.default_rng(0).dirichlet(np.ones(3), count).astype(np.float32)
        return replace(examples_for(family, count), targets=targets)


class Tagging:
    """A toy task that labels each word with its topic, and gives special tokens no label."""

    outputs, per_token, list_size = 3, True, 1

    def loss(self, outputs, targets):
        return cross_entropy(outputs, targets.long(), reduction="none")

    def correct(self, outputs, targets):
        return (outputs.argmax(1) == targets).float()

    def examples(self, family, count):
        examples = examples_for(family, count)
        targets = ((examples.tokens.ids - 4) // 6).astype(np.float32)
        return replace(examples, targets=targets, weights=np.ones_like(targets))


KINDS = {"distribution": SoftLabels(), "tokens": Tagging()}


def engine_of_kind(kind, family, hardware=CPU, world=None, **settings):
    """Dropout is on, unless `dropout` is 0."""
    task, config = KINDS[kind], Config(**settings)
    model = random_classifier(family, task.per_token)
    start = {name: tensor.detach().clone() for name, tensor in named_weights(model).items()}
    network = build_network(model, tokenizer_for(family), hardware, 128)
    if config.dropout == 0:
        network.train = lambda _=True: network
    engine = Engine(network, task, config, hardware, world or World())
    engine.start(start, 1.0)
    return engine
