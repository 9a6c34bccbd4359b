"""Choosing the device and the precision."""

import os
import subprocess
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch

from pairtune.config import Running, Training
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_DTYPES["int8"] = torch.float32  # Of all that lies between the linear layers.
_KEPT_KERNELS = 64  # Enough for the layers of one step to share theirs.


@dataclass(frozen=True)
class Hardware:
    """A device, the precision to use on it, and the fast paths that are wanted and possible."""

    device: torch.device
    precision: str
    packed: bool = True
    """Run without padding, if the architecture has a packed encoder."""
    graphs: bool = False
    """Replay training steps as CUDA graphs."""
    flash: bool = False
    """Use flash attention."""
    triton: bool = False
    """Use our Triton kernels."""

    def in_fp32(self) -> "Hardware":
        """The same device, for a model that 16 bits do not suit."""
        return replace(self, precision="fp32", flash=False)

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[self.precision]

    @property
    def dtype_beside_int8(self) -> torch.dtype:
        """With int8, the type of attention and of the layers that 8 bits would harm."""
        return torch.bfloat16 if _cpu_has_bf16() else torch.float32

    @property
    def cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def gpu_bytes(self) -> int:
        """The memory of an NVIDIA GPU; 0 on any other device."""
        return torch.cuda.mem_get_info(self.device)[1] if self.cuda else 0

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.cuda else self.device.type.upper()


def choose_hardware(wanted: Running) -> Hardware:
    """The hardware that these settings ask for, with every `auto` decided."""
    int8 = wanted.precision == "int8"
    if int8 and wanted.device not in ("auto", "cpu"):
        raise PairtuneError(f"--precision int8 runs on a CPU. Leave out --device {wanted.device}.")
    device = _choose_device("cpu" if int8 else wanted.device)
    cuda = device.type == "cuda"
    if device.type == "cpu":
        # In 16 bits, oneDNN and torch's wrapper of it each keep a kernel for the last 1,024 shapes,
        # and few batches share a token count. They read these settings at their first use.
        for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(name, str(_KEPT_KERNELS))
    # Older cards only emulate bf16, though torch.cuda.is_bf16_supported() says that they have it.
    modern = cuda and torch.cuda.get_device_capability(device) >= (8, 0)
    precision = _choose_precision(wanted.precision, device, modern)
    kernels = modern and wanted.kernels
    return Hardware(
        device,
        precision,
        packed=wanted.packed,
        graphs=cuda and isinstance(wanted, Training) and wanted.graphs,
        flash=kernels and precision != "fp32",
        triton=kernels and find_spec("triton") is not None,
    )


def wake(hardware: Hardware) -> threading.Thread:
    """Load CUDA's libraries on another thread, while this one imports and tokenizes."""

    def multiply() -> None:
        if hardware.cuda:
            # The real work will meet the same error.
            with suppress(RuntimeError), current_device(hardware.device):
                square = torch.ones(64, 64, device=hardware.device, dtype=hardware.dtype)
                torch.nn.functional.linear(square, square, square[0])

    thread = threading.Thread(target=multiply)
    thread.start()
    return thread


def current_device(device: torch.device) -> AbstractContextManager[object]:
    """Meanwhile, make a GPU this thread's current one. Every thread starts on the first GPU."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def generator_of(device: torch.device) -> torch.Generator:
    """The random generator that dropout draws from."""
    if device.type == "cuda":
        return torch.cuda.default_generators[device.index]
    if device.type == "mps":
        return torch.mps._get_default_mps_generator()
    return torch.default_generator


def compiles_each_shape(device: torch.device) -> bool:
    """Whether the device compiles and keeps a program for each shape that it meets, as MPS does."""
    return device.type == "mps"


@cache
def side_stream(device: torch.device, purpose: str) -> torch.cuda.Stream:
    """A second stream on a GPU.

    There is one for each purpose, for good: cuBLAS keeps a workspace for every stream it meets.
    """
    return torch.cuda.Stream(device)


def _choose_precision(wanted: str, device: torch.device, modern_gpu: bool) -> str:
    """The precision for a --precision setting. A modern GPU is one that has bf16."""
    if device.type == "cuda" and not modern_gpu:
        if wanted == "bf16":
            raise PairtuneError(
                "--precision bf16 needs a newer GPU than this "
                f"{torch.cuda.get_device_name(device)}. Use --precision fp16."
            )
        return "fp16" if wanted == "auto" else wanted
    if wanted != "auto":
        return wanted
    return "bf16" if modern_gpu or (device.type == "cpu" and _cpu_has_bf16()) else "fp32"


def _best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    # torch.distributed has no back end for an Apple GPU.
    if torch.backends.mps.is_available() and "WORLD_SIZE" not in os.environ:
        return "mps"
    _warn_of_unseen_card()
    return "cpu"


def _choose_device(name: str) -> torch.device:
    """The device for a --device setting. Under torchrun, `cuda` is this process's own GPU."""
    if name == "auto":
        name = _best_device()
    if name == "mps" and not torch.backends.mps.is_available():
        raise PairtuneError("--device mps: there is no Apple GPU here. Use --device cpu.")
    if not name.startswith("cuda"):
        return torch.device(name)
    index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    count = torch.cuda.device_count()
    if index >= count:
        if not count and (unseen := _unseen_card()):
            raise PairtuneError(f"--device {name}: {unseen}")
        raise PairtuneError(
            f"--device {name}: torch {torch.__version__} sees {count} CUDA GPU(s), so there is no "
            f"GPU {index}. Choose one that is there, or use --device cpu."
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


@cache
def _warn_of_unseen_card() -> None:
    if unseen := _unseen_card():
        logger.warning(f"Running on the CPU. {unseen}")


def _unseen_card() -> str | None:
    """What to say if torch sees no GPU though the machine has one that is not hidden on purpose."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return None
    try:
        ask = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        card = subprocess.run(ask, capture_output=True, check=True, text=True, timeout=5).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    if not card.strip():
        return None
    found = f"This machine has a GPU ({card.splitlines()[0]}), but torch {torch.__version__}"
    if torch.version.cuda is None:
        return (
            f"{found} was built without CUDA, as PyPI's is for Windows. Install a CUDA build: "
            "see https://pytorch.org/get-started/locally/."
        )
    return (
        f"{found} cannot use it. Update the NVIDIA driver to one for CUDA {torch.version.cuda}, or "
        "install a torch that was built for an older CUDA."
    )


def _cpu_has_bf16() -> bool:
    """Whether bf16 is faster than float32 here. Intel's cores gain nothing from it without AMX."""
    if not (_cpu().get("avx512_bf16") and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return False
    return _is_amd() or bool(_cpu().get("amx_bf16") and torch.cpu._init_amx())


def prefers_onednn(dtype: torch.dtype) -> bool:
    """Whether oneDNN multiplies faster than torch's default.

    torch gives float32 products to MKL, which leaves the AVX-512 of AMD's cores unused.
    """
    return dtype == torch.float32 and _is_amd() and bool(_cpu().get("avx512_f"))


def _is_amd() -> bool:
    return "AMD" in _cpu().get("cpu_name", "")


@cache
def _cpu() -> dict[str, Any]:
    return dict(torch.cpu.get_capabilities()) if torch.backends.mkldnn.is_available() else {}
