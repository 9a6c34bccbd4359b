"""Scoring on Dask's workers, which may be processes of this machine or a cluster's."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any

from pairtune.config import Workers
from pairtune.data.pairs import Pairs
from pairtune.inference.predictor import Predictor
from pairtune.inference.scorer import Answers
from pairtune.utils.errors import PairtuneError, brief, require
from pairtune.utils.log import logger, quiet
from pairtune.utils.wording import count

_LOOPBACK = "127.0.0.1"
_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
_BEFORE_SPAWNING = "distributed.nanny.pre-spawn-environ"
"""Dask's setting for the variables that it gives a worker by setting them in this process."""
_RETRIES = 2
"""Of a task that raises. Dask also runs again those whose worker has died."""
_RESUME = "What was scored is kept: run the command again with --resume."


class Cluster:
    """A connection to some workers, which hold one model. They need none of the user's files."""

    def __init__(self, client: Any, predictor: Predictor) -> None:
        self._client = client
        # Unlike scattered data, a task's result outlives its workers: Dask makes it again.
        self._predictor = client.submit(_arrive, predictor, pure=False)

    @staticmethod
    @contextmanager
    def connect(options: Workers, predictor: Predictor) -> Iterator["Cluster"]:
        """Join --scheduler's cluster, or start --workers processes and afterwards stop them."""
        flag = "--scheduler" if options.scheduler else "--workers"
        distributed = require("distributed", "dask", flag)
        import dask

        with ExitStack() as stack:
            place: Any = options.scheduler
            if options.workers:
                require("cryptography", "dask", flag)
                place = stack.enter_context(_local_cluster(options.workers, options.device))
            try:
                client = stack.enter_context(distributed.Client(place, set_as_default=False))
            except (OSError, ValueError) as error:
                raise PairtuneError(
                    f"No Dask scheduler answers at {place} ({brief(error)}). Give the address "
                    "that `dask scheduler` prints, such as tcp://10.0.0.5:8786."
                ) from error
            workers = len(client.nthreads())
            logger.info(f"Scoring on {count(workers, 'worker')}." if workers else _NO_WORKERS)
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
                cluster = Cluster(client, predictor)
            yield cluster

    def submit(self, pairs: Pairs) -> Callable[[], Answers]:
        """Start scoring these rows. Calling what is returned waits for their answers."""
        rows = Pairs(
            pairs.source,
            pairs.text_a,
            pairs.text_b,
            [None] * len(pairs),
            pairs.lines,
            unit=pairs.unit,
            words=pairs.words,
        )
        with self._explained(pairs):
            future = self._client.submit(
                _score, self._predictor, rows, pure=False, retries=_RETRIES
            )

        def wait() -> Answers:
            with self._explained(pairs):
                return future.result()

        return wait

    def room(self) -> int:
        """How many tasks to have under way, so that no worker waits. Workers may come and go."""
        with self._explained(None):
            return 2 * sum(self._client.nthreads().values()) + 1

    @contextmanager
    def _explained(self, pairs: Pairs | None) -> Iterator[None]:
        """Turn what goes wrong in a cluster into a message."""
        from distributed import KilledWorker

        try:
            yield
        except KilledWorker as error:
            rows = f" the rows from {pairs.where(0)}" if pairs else ""
            raise PairtuneError(
                f"Several workers died while scoring{rows}, most likely for lack of memory. Give "
                f"each more, or use fewer of them. {_RESUME}"
            ) from error
        except ImportError as error:
            raise PairtuneError(
                f"A worker lacks a package ({brief(error)}). Install this version of pairtune on "
                "the scheduler and on every worker."
            ) from error
        except (CancelledError, OSError, RuntimeError) as error:
            raise PairtuneError(f"The cluster failed ({brief(error)}). {_RESUME}") from error


_NO_WORKERS = "The cluster has no workers yet. Scoring starts when one joins."


def _arrive(predictor: Predictor) -> Predictor:
    return predictor


def _score(predictor: Predictor, pairs: Pairs) -> Answers:
    with quiet():
        return predictor.answers(pairs)


@contextmanager
def _local_cluster(workers: int, device: str) -> Iterator[Any]:
    """Processes that share the cores, which leave this one's environment as it was."""
    import dask
    from dask.system import CPU_COUNT

    # A worker imports the caller's script, and perhaps torch, before Dask applies its `env`.
    limits = dict.fromkeys(_THREAD_LIMITS, str(max(1, CPU_COUNT // workers)))
    early = dask.config.get(_BEFORE_SPAWNING) | limits
    before = {name: os.environ.get(name) for name in (*early, "PYTHONHASHSEED")}
    try:
        with (
            dask.config.set({_BEFORE_SPAWNING: early}),
            _start_workers(workers, device, limits) as cluster,
        ):
            _set_environment(before)
            yield cluster
    finally:
        _set_environment(before)  # Dask sets them again whenever it restarts a worker.


def _set_environment(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _start_workers(workers: int, device: str, limits: dict[str, str]) -> Any:
    """A cluster on this machine. A key that lives only in memory keeps other users out."""
    from distributed import Nanny, Scheduler, Security, SpecCluster

    security, gpus = Security.temporary(), _gpus(device)
    common = {"host": _LOOPBACK, "protocol": "tls", "security": security}
    specs = {}
    for number in range(workers):
        env = dict(limits)
        if gpus:
            env["CUDA_VISIBLE_DEVICES"] = gpus[number % len(gpus)]
        own = {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL, "env": env}
        own |= {"dashboard_address": f"{_LOOPBACK}:0"}
        specs[number] = {"cls": Nanny, "options": common | own}
    own = {"port": 0, "dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
    scheduler = {"cls": Scheduler, "options": common | own}
    return SpecCluster(specs, scheduler, security=security, silence_logs=logging.CRITICAL)


def _gpus(device: str) -> list[str]:
    """The GPUs to deal out, as CUDA_VISIBLE_DEVICES names them. None if one device is asked for."""
    if device not in ("auto", "cuda"):
        return []
    import torch

    found, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:found] if visible else list(map(str, range(found)))
