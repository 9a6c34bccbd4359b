"""Batches and gradients in a form that lets networks be compared with transformers' models."""

from dataclasses import replace

import numpy as np
import torch
from tiny import made_up_rows, tokenizer_for

from pairtune.data.batches import exact_shape, pack
from pairtune.data.tokens.sequences import Tokens
from pairtune.models.bi_encoder import named_weights
from pairtune.models.build import build_network
from pairtune.models.network import Inputs


def texts(count=9, most_words=20):
    first, second, _ = zip(*made_up_rows(count, most_words=most_words), strict=True)
    # A pad token inside a text shifts RoBERTa's positions.
    return [first[0] + " [PAD] plum", *first[1:]], list(second)


def tokens_of(tokenizer, first, second):
    encoded = tokenizer(first, second)
    ids = encoded["input_ids"]
    segments = encoded.get("token_type_ids") or [[0] * len(row) for row in ids]
    return Tokens(np.concatenate(ids), np.concatenate(segments), np.cumsum([0, *map(len, ids)]))


def tokens_for(family, first, second, apart=False):
    """With `apart`, each text is a sequence of its own, as a bi-encoder reads them."""
    if not apart:
        return tokens_of(tokenizer_for(family), first, second)
    each = [text for pair in zip(first, second, strict=True) for text in pair]
    return replace(tokens_of(tokenizer_for(family), each, None), per_row=2)


def inputs_of(tokens, shape=None, device="cpu"):
    batch = pack(tokens, np.arange(len(tokens.offsets) - 1), shape or exact_shape(tokens.lengths))
    return Inputs.view(torch.from_numpy(batch.values).to(device), batch.shape)


def pull(outputs):
    """A loss that depends on every output."""
    weights = torch.linspace(-1, 2, outputs.numel(), device=outputs.device)
    return outputs.flatten().float() @ weights


def transformers_results(model, tokenizer, first, second):
    """Logits, and gradients by name."""
    model.zero_grad()
    logits = model(**tokenizer(first, second, padding=True, return_tensors="pt")).logits
    pull(logits).backward()
    grads = {name: p.grad.clone() for name, p in named_weights(model).items() if p.grad is not None}
    model.zero_grad()
    return logits.detach(), grads


def network_results(network, inputs):
    for weight in network.weights:
        weight.parameter.grad = torch.zeros_like(weight.parameter)
    outputs = network(inputs)
    network.backward(pull(outputs))
    grads = {
        name: part.float().cpu()
        for weight in network.weights
        for name, part in zip(
            weight.names, weight.parameter.grad.chunk(len(weight.names)), strict=True
        )
    }
    return outputs.detach().cpu(), grads


def assert_equals_transformers(model, tokenizer, pairs, hardware, share, limit):
    """Compares logits and gradients; returns the network. A `limit` adds a CUDA graph's filler."""
    logits, grads = transformers_results(model, tokenizer, *pairs)
    network = build_network(model, tokenizer, hardware, 128)
    tokens = tokens_of(tokenizer, *pairs)
    shape = network.graph_shape(tokens.lengths.ravel(), limit) if limit else None
    found_logits, found_grads = network_results(network, inputs_of(tokens, shape, hardware.device))
    assert_near({"logits": found_logits}, {"logits": logits}, share)
    assert_near(found_grads, grads, share)
    return network


def assert_near(found, expected, share):
    """Each tensor within a share of its own size, or of a typical one's where it is tiny."""
    floor = torch.stack([tensor.norm() for tensor in expected.values()]).median()
    for name, tensor in expected.items():
        assert (found[name] - tensor).norm() <= share * max(tensor.norm(), floor), name
