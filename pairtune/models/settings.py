"""The flags that say where and how a model runs. Importing them does not import torch."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator

from pairtune.data.read.settings import Reading
from pairtune.utils.settings import Count, settings


def _known_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise ValueError("it should be auto, cpu, mps, cuda or cuda:N")
    return name


@settings
class Running:
    """Where and how a model runs."""

    device: Annotated[str, AfterValidator(_known_device)] = "auto"
    """cuda, cuda:N, mps or cpu. auto takes the first of these that is present."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """auto is bf16 where the hardware has it, fp16 on an older GPU, and otherwise fp32."""
    packed: bool = True
    """Run supported models without padding."""
    graphs: bool = True
    """Replay steps as CUDA graphs."""
    kernels: bool = True
    """Use flash attention and fused Triton kernels where the GPU has them."""


@settings
class Scoring(Running, Reading):
    """Settings shared by the commands that run a saved model."""

    batch_size: Count | None = None
    """The most pairs scored at once. Default: by their lengths and the device."""
    calibrated: bool = False
    """Apply the temperature and the threshold that were fitted on dev."""
    ensemble: bool = False
    """Average all the models of a run that was trained with --seeds."""
