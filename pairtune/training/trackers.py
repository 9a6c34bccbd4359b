"""Sending a run's curves to TensorBoard, Weights & Biases or MLflow. None can end a run."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

from pairtune.config import Config
from pairtune.models.build import brief
from pairtune.runs.folder import EVENTS, TENSORBOARD
from pairtune.runs.record import Epoch, Point
from pairtune.utils.errors import require
from pairtune.utils.log import logger


class Tracker(Protocol):
    def log(self, axis: str, at: int, values: dict[str, float]) -> None:
        """`axis` is "step" or "epoch", and `at` is the place on it."""

    def close(self, failed: bool) -> None: ...


class _TensorBoard:
    def __init__(self, folder: Path, name: str, settings: dict[str, str]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        for old in (folder / TENSORBOARD).glob(f"*{EVENTS}"):
            old.unlink()
        self._writer = SummaryWriter(str(folder / TENSORBOARD), filename_suffix=EVENTS)

    def log(self, axis: str, at: int, values: dict[str, float]) -> None:
        for tag, value in values.items():
            self._writer.add_scalar(tag, value, at)
        self._writer.flush()

    def close(self, failed: bool) -> None:
        self._writer.close()


class _Wandb:
    def __init__(self, folder: Path, name: str, settings: dict[str, str]) -> None:
        import wandb

        # What we print can quote the user's data, so it is not sent.
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "pairtune"),
            name=os.environ.get("WANDB_NAME", name),
            config=settings,
            reinit="create_new",
            settings=wandb.Settings(console="off"),
        )
        for group in ("train", "dev", "test", "epoch"):
            self._run.define_metric(f"{group}/*", "step" if group == "train" else "epoch")

    def log(self, axis: str, at: int, values: dict[str, float]) -> None:
        self._run.log({axis: at, **values})

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


class _Mlflow:
    def __init__(self, folder: Path, name: str, settings: dict[str, str]) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param

        # By default it retries a dead server for minutes.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
        self._client = client = MlflowClient()
        title = os.environ.get("MLFLOW_EXPERIMENT_NAME", "pairtune")
        found = client.get_experiment_by_name(title)
        experiment = found.experiment_id if found else client.create_experiment(title)
        self._run = client.create_run(experiment, run_name=name).info.run_id
        client.log_batch(self._run, params=[Param(k, str(v)) for k, v in settings.items()])

    def log(self, axis: str, at: int, values: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [Metric(k.replace("@", "_at_"), value, now, at) for k, value in values.items()]
        self._client.log_batch(self._run, metrics)

    def close(self, failed: bool) -> None:
        self._client.set_terminated(self._run, "FAILED" if failed else "FINISHED")


_KINDS: dict[str, Callable[[Path, str, dict[str, Any]], Tracker]] = {
    "tensorboard": _TensorBoard,
    "wandb": _Wandb,
    "mlflow": _Mlflow,
}


def _asked_for(config: Config) -> dict[str, str]:
    """Each tracker, and the flag that asks for it."""
    named: dict[str, str] = (
        {config.report_to: f"--report_to {config.report_to}"} if config.report_to else {}
    )
    return {**named, **({"tensorboard": "--tensorboard"} if config.tensorboard else {})}


def require_trackers(config: Config) -> None:
    for name, flag in _asked_for(config).items():
        require(name, name, flag)


class Trackers:
    """Each is given the whole history, so a resumed run has no gap and shows no step twice."""

    def __init__(self) -> None:
        self._open: dict[str, Tracker] = {}
        self._points = self._epochs = 0

    def __bool__(self) -> bool:
        return bool(self._open)

    def open(self, config: Config, folder: Path) -> None:
        run = Path(config.output_dir or folder).resolve()
        title = folder.resolve().relative_to(run.parent).as_posix()
        settings = {key: value for key, value in asdict(config).items() if value is not None}
        for name in _asked_for(config):
            try:
                self._open[name] = _KINDS[name](folder, title, settings)
            except Exception as error:
                _give_up(name, error)

    def follow(self, curve: Sequence[Point], epochs: Sequence[Epoch], loss_factor: float) -> None:
        """Send what is new."""
        for point in curve[self._points :]:
            loss = point.loss and point.loss * loss_factor
            self.send(
                "step", point.step, train={"loss": loss, "learning_rate": point.learning_rate}
            )
        for facts in map(dict, epochs[self._epochs :]):
            self.send("epoch", facts.pop("epoch"), dev=facts.pop("dev"), epoch=facts)
        self._points, self._epochs = len(curve), len(epochs)

    def send(self, axis: str, at: int, /, **groups: Mapping[str, Any]) -> None:
        values = {
            f"{group}/{key}": value
            for group, figures in groups.items()
            for key, value in figures.items()
            if isinstance(value, int | float) and math.isfinite(value)
        }
        self._each(lambda tracker: tracker.log(axis, at, values))

    def close(self, failed: bool) -> None:
        self._each(lambda tracker: tracker.close(failed))

    def _each(self, act: Callable[[Tracker], None]) -> None:
        for name, tracker in list(self._open.items()):
            try:
                act(tracker)
            except Exception as error:
                del self._open[name]
                _give_up(name, error)


def _give_up(name: str, error: Exception) -> None:
    logger.warning(f"Could not report to {name} ({brief(error)}). The run goes on without it.")
