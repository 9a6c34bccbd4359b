"""Experiment trackers: TensorBoard, Weights & Biases and MLflow. None of them can end a run.

A tracker is sent the run's name, settings and figures. What its library would collect by itself,
such as the git remote, the command line or usage telemetry, is turned off.
"""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

from pairtune.config import Config
from pairtune.runs.layout import EVENTS, TENSORBOARD
from pairtune.runs.record import Epoch, Point
from pairtune.utils.errors import brief, require
from pairtune.utils.log import logger

# Each library reads these when it is imported or first used. A user's own values stand.
_ENVIRONMENT = {
    "wandb": {"WANDB_ERROR_REPORTING": "false"},
    "mlflow": {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        # By default it retries a dead server for minutes.
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    },
}


class Tracker(Protocol):
    """One run in one tracker."""

    def log(self, axis: str, at: int, values: dict[str, float]) -> None:
        """Record figures. `axis` is "step" or "epoch", and `at` is the place on it."""

    def close(self, failed: bool) -> None:
        """End the run."""


class _TensorBoard:
    """Event files in the run's tensorboard/ folder."""

    def __init__(self, folder: Path, name: str, settings: dict[str, Any]) -> None:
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
    """A run in Weights & Biases."""

    def __init__(self, folder: Path, name: str, settings: dict[str, Any]) -> None:
        import wandb

        nothing_else = wandb.Settings(
            console="off",  # What we print can quote the user's data.
            disable_git=True,
            disable_code=True,
            save_code=False,
            label_disable=True,
            host="",
            x_disable_meta=True,  # The command line, paths and hardware.
            x_disable_machine_info=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "pairtune"),
            name=os.environ.get("WANDB_NAME", name),
            config=settings,
            reinit="create_new",
            settings=nothing_else,
        )
        self._run.define_metric("train/*", "step")
        for group in ("dev", "test", "epoch"):
            self._run.define_metric(f"{group}/*", "epoch")

    def log(self, axis: str, at: int, values: dict[str, float]) -> None:
        self._run.log({axis: at, **values})

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


class _Mlflow:
    """A run in MLflow, made through its client, which adds no tags about git or the user."""

    def __init__(self, folder: Path, name: str, settings: dict[str, Any]) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param

        self._client = client = MlflowClient()
        title = os.environ.get("MLFLOW_EXPERIMENT_NAME", "pairtune")
        found = client.get_experiment_by_name(title)
        experiment = found.experiment_id if found else client.create_experiment(title)
        self._run = client.create_run(experiment, run_name=name).info.run_id
        params = [Param(key, str(value)) for key, value in settings.items()]
        client.log_batch(self._run, params=params)

    def log(self, axis: str, at: int, values: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [Metric(key.replace("@", "_at_"), each, now, at) for key, each in values.items()]
        self._client.log_batch(self._run, metrics)

    def close(self, failed: bool) -> None:
        self._client.set_terminated(self._run, "FAILED" if failed else "FINISHED")


_TRACKERS: dict[str, Callable[[Path, str, dict[str, Any]], Tracker]] = {
    "tensorboard": _TensorBoard,
    "wandb": _Wandb,
    "mlflow": _Mlflow,
}


def require_trackers(config: Config) -> None:
    """Import the library that --report_to names, with its telemetry off, or say how to get it."""
    name = config.report_to
    if name is None:
        return
    for variable, value in _ENVIRONMENT.get(name, {}).items():
        os.environ.setdefault(variable, value)
    require(name, name, f"--report_to {name}")


class Trackers:
    """Reports a run to the tracker of --report_to. With none, or once it fails, it does nothing.

    The tracker is given the whole history, so a resumed run has no gap and shows no step twice.
    """

    def __init__(self) -> None:
        self._name: str | None = None
        self._tracker: Tracker | None = None
        self._points_sent = self._epochs_sent = 0

    def __bool__(self) -> bool:
        return self._tracker is not None

    def open(self, config: Config, folder: Path) -> None:
        """Start a run in the tracker. `folder` is the run's own, or that of one of its seeds."""
        self._name = config.report_to
        if self._name is None:
            return
        run_folder = Path(config.output_dir or folder).resolve()
        title = folder.resolve().relative_to(run_folder.parent).as_posix()
        settings = {key: value for key, value in asdict(config).items() if value is not None}
        with self._giving_up_on_error():
            require_trackers(config)
            self._tracker = _TRACKERS[self._name](folder, title, settings)

    def follow(self, curve: Sequence[Point], epochs: Sequence[Epoch], loss_factor: float) -> None:
        """Send the points and epochs that are new. `loss_factor` scales the curve's losses."""
        for point in curve[self._points_sent :]:
            loss = None if point.loss is None else point.loss * loss_factor
            train = {"loss": loss, "learning_rate": point.learning_rate}
            self.send("step", point.step, train=train)
        for epoch in epochs[self._epochs_sent :]:
            figures = dict(epoch)
            number, dev = figures.pop("epoch"), figures.pop("dev")
            self.send("epoch", number, dev=dev, epoch=figures)
        self._points_sent, self._epochs_sent = len(curve), len(epochs)

    def send(self, axis: str, at: int, /, **groups: Mapping[str, Any]) -> None:
        """Send each group's finite numbers, named as "group/figure"."""
        if self._tracker is None:
            return
        values = {
            f"{group}/{key}": value
            for group, figures in groups.items()
            for key, value in figures.items()
            if isinstance(value, int | float) and math.isfinite(value)
        }
        with self._giving_up_on_error():
            self._tracker.log(axis, at, values)

    def close(self, failed: bool) -> None:
        """End the tracker's run."""
        if self._tracker is not None:
            with self._giving_up_on_error():
                self._tracker.close(failed)

    @contextmanager
    def _giving_up_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._tracker = None
            logger.warning(
                f"Could not report to {self._name} ({brief(error)}). The run goes on without it."
            )
