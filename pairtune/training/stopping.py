"""What the user is told when a run stops before its end: what is left, and how to go on."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from pairtune.config import Config
from pairtune.models.devices import Hardware
from pairtune.models.lost_gpu import GpuLost, reporting_lost_gpu
from pairtune.runs.layout import member_folders, state_files
from pairtune.training.distributed import World
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger


@contextmanager
def explaining_stops(
    folder: Path, config: Config, hardware: Hardware, world: World, *, removed: bool
) -> Iterator[None]:
    """For the time in which the run's folder is open. `removed` says that it held another run."""
    try:
        with _naming_the_last_state(folder, config, hardware) if world.leads else nullcontext():
            yield
    except KeyboardInterrupt:
        logger.info(f"Stopped. {_how_to_resume(folder, config)}")
        raise
    except PairtuneError:
        if removed:
            logger.info(f"--overwrite has removed the run in {folder}.")
        raise


@contextmanager
def _naming_the_last_state(folder: Path, config: Config, hardware: Hardware) -> Iterator[None]:
    """If the GPU is lost, nothing more can be saved, so say where the run would go on from."""
    try:
        with reporting_lost_gpu(hardware.device):
            yield
    except GpuLost as error:
        places = [*reversed(member_folders(folder, config)), folder]
        states = [state for place in places for state in state_files(place)]
        saved = f"The last saved state is {states[0]}." if states else "No state was saved yet."
        raise GpuLost(
            f"{error} {saved} {_how_to_resume(folder, config)}\n"
            "If the GPU fails again, add --no_graphs --no_kernels."
        ) from error.__cause__


def _how_to_resume(folder: Path, config: Config) -> str:
    flags = f"--resume --output_dir {shlex.quote(str(folder))}"
    if config.overwrite:
        flags += " in place of --overwrite"
    return f"To go on, run the same command with {flags}"
