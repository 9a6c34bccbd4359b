"""Turning a transformers model into the fastest network that gives its outputs."""

from typing import Any

import torch

from pairtune.models import verify
from pairtune.models.devices import Hardware
from pairtune.models.network import Network
from pairtune.models.out_of_memory import out_of_memory
from pairtune.models.packed.encoder import architecture_of
from pairtune.models.padded import PaddedNetwork
from pairtune.utils.errors import PairtuneError, brief
from pairtune.utils.log import logger


def build_network(
    model: Any, tokenizer: Any, hardware: Hardware, max_length: int, *, trains: bool = True
) -> Network:
    """The network on its device, in evaluation mode. A padded network takes the model over.

    The packed encoder is used if it implements this model and passes the start-up check. Unless
    the network `trains`, its gradients are not checked, so no kernel is compiled for them.
    """
    packed_fault = None
    architecture = architecture_of(model.config) if hardware.packed else None
    if architecture is not None:
        try:
            reference = PaddedNetwork(model, tokenizer, torch.float32).eval()
            with torch.random.fork_rng([hardware.device] if hardware.cuda else []):
                return verify.moved_and_checked(
                    architecture(model).eval(), reference, hardware, max_length, trains
                )
        except Exception as error:
            if out_of_memory(error):
                raise
            packed_fault = brief(error)

    padded = _build_padded(model, tokenizer, hardware, max_length)
    if padded.overflows_fp16:
        logger.info("Going on in fp32, because this model's values are too large for fp16.")
    elif packed_fault:
        logger.info(f"Going on without the packed encoder: {packed_fault}")
    return padded


def _build_padded(model: Any, tokenizer: Any, hardware: Hardware, max_length: int) -> PaddedNetwork:
    """transformers' own implementation, tried on two rows before anything depends on it."""
    network = PaddedNetwork(model, tokenizer, torch.float32).eval()
    try:
        network.prepare(max_length)
        works_in_fp32 = verify.has_finite_outputs(network, torch.device("cpu"))
    except Exception as error:
        raise PairtuneError(
            f"{model.config.name_or_path} cannot be used for this: {brief(error)}. Choose an "
            "encoder, such as a model of the BERT family."
        ) from error

    network.to(hardware.device)
    network.precision = hardware.dtype
    if hardware.precision == "fp16" and works_in_fp32:
        network.overflows_fp16 = not verify.has_finite_outputs(network, hardware.device)
    if network.overflows_fp16:
        network.precision = torch.float32
    return network
