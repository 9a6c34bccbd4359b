"""The report's charts: how training went, and where the model fails."""

from typing import Any

import numpy as np

from pairtune.evaluation.baselines import jaccard, sample_rows, words
from pairtune.evaluation.calibration import calibration_error, reliability
from pairtune.evaluation.intervals import wilson
from pairtune.evaluation.report.charts import Chart, categories, counting, scale
from pairtune.evaluation.scored import Scored
from pairtune.tasks.base import Ranking
from pairtune.tasks.metrics import per_query

_MOST_SLICED, _MOST_DOTS = 20_000, 2_000
_SLICES = 5
_FEW = 5


def training_charts(record: dict[str, Any], metric: str) -> list[Chart]:
    epochs, curve = record.get("epochs") or [], record.get("curve") or []
    if not epochs:
        return []
    ends = list(range(1, len(epochs) + 1))
    steps = [point["step"] for point in curve]
    # The curve ends with the last epoch, even when training stopped early.
    along = np.array(steps) / max(steps, default=1) * len(epochs)
    train, dev = ([each.get("train_loss") for each in epochs], _dev(epochs, "loss"))
    fine = [point["loss"] for point in curve]
    loss = Chart("Loss", counting("epoch", 0, len(epochs)), scale("loss", train, dev, fine))
    loss.draw("line", "faint", along, fine, name="train, by step")
    _join(loss, "second", ends, train, "train")
    _join(loss, "first", ends, dev, "dev")

    dev = _dev(epochs, metric)
    train = [each.get("train_accuracy") if metric == "accuracy" else None for each in epochs]
    across = counting("epoch", 0.7, len(epochs) + 0.3)
    score = Chart(_title(metric), across, scale(metric, train, dev))
    _join(score, "second", ends, train, "train")
    _join(score, "first", ends, dev, "dev")
    charts = [loss, score]
    if metric != "accuracy" and "accuracy" in epochs[0]["dev"]:
        charts.insert(1, training_charts(record, "accuracy")[1])
    if curve:
        rates = [point["learning_rate"] for point in curve]
        rate = Chart("Learning rate", counting("step", 0, max(steps) or 1), scale("", [0], rates))
        rate.draw("line" if len(steps) > 1 else "dots", "first", steps, rates, name="of the head")
        charts.append(rate)
    return charts


def error_charts(split: Scored, temperature: float | None) -> list[Chart]:
    if split.task.name == "classification":
        first = _reliability(split, temperature)
    else:
        first = _first_answers(split) if split.task.name == "ranking" else _scatter(split)
    return [first, *_slices(split)]


def _dev(epochs: list[dict[str, Any]], metric: str) -> list[float | None]:
    return [each["dev"].get(metric) for each in epochs]


def _title(metric: str) -> str:
    short = {"map": "MAP", "mrr": "MRR", "ndcg": "nDCG", "auc": "AUC", "mcc": "MCC"}
    return short.get(metric, metric.capitalize().replace("_f1", " F1"))


def _join(chart: Chart, colour: str, xs: Any, ys: Any, name: str) -> None:
    chart.draw("line", colour, xs, ys)
    chart.draw("dots", colour, xs, ys, name=name)


def _reliability(split: Scored, temperature: float | None) -> Chart:
    versions = [("first", "as trained", 1.0)]
    if temperature:
        versions.insert(0, ("second", "calibrated", temperature))
    chances = [split.task.probabilities(split.outputs, each) for _, _, each in versions]
    bins = [reliability(each, split.truth) for each in chances]
    confidence = scale("confidence", [1 / split.task.outputs, 1])
    accuracy = scale("accuracy", [confidence.low, 1], *(each[:, 2] for each in bins))
    caption = "On the diagonal, confidence can be taken at its word; below it, it is too high."
    if any(each[:, 0].min() < _FEW for each in bins):
        caption += f" A faint dot has under {_FEW} rows."
    chart = Chart("Reliability", confidence, accuracy, caption)
    chart.draw("line", "guide", [chart.x.low, 1], [chart.x.low, 1])
    for (colour, name, _), each, points in zip(versions, chances, bins, strict=True):
        error = calibration_error(each, split.truth)
        few = points[:, 0] < min(_FEW, points[:, 0].max())
        chart.draw("cloud", colour, points[few, 1], points[few, 2])
        _join(chart, colour, points[~few, 1], points[~few, 2], f"{name}, error {error:.3f}")
    return chart


def _scatter(split: Scored) -> Chart:
    rows = sample_rows(split.task, split.pairs, _MOST_DOTS)
    truth, guess = split.truth[rows], split.guess[rows]
    caption = "A dot for each row. A perfect model would put them all on the diagonal."
    if len(rows) < len(split.pairs):
        caption += f" A sample of {len(rows):,} is shown."
    chart = Chart(
        "Prediction against label",
        scale("label", truth),
        scale("prediction", truth, guess),
        caption,
    )
    # Dots of one path do not darken each other, so they are drawn in layers.
    for layer in range(8):
        chart.draw(
            "cloud" if len(rows) > 100 else "dots", "first", truth[layer::8], guess[layer::8]
        )
    chart.draw("line", "guide", [truth.min(), truth.max()], [truth.min(), truth.max()])
    return chart


def _by_query(split: Scored) -> dict[str, np.ndarray]:
    assert isinstance(split.task, Ranking)
    return per_query(split.pairs.groups, split.task.gains(split.pairs), split.guess)


def _first_answers(split: Scored) -> Chart:
    reciprocal = _by_query(split)["mrr"]
    ranks = np.round(1 / reciprocal[np.isfinite(reciprocal)])
    shares = np.histogram(ranks, [1, 2, 3, 4, 5, 6, 11, np.inf])[0] / max(len(ranks), 1)
    chart = Chart(
        "Rank of the first right answer",
        categories("rank", ["1", "2", "3", "4", "5", "6–10", "11+"]),
        scale("share of queries", [0], shares),
        f"Over the queries that have a right answer: {len(ranks):,}.",
    )
    chart.draw("bars", "first", np.arange(len(shares)), shares)
    return chart


def _slices(split: Scored) -> list[Chart]:
    """How well the model does on short and long rows, and on those that share few or many words."""
    pairs, task = split.pairs, split.task
    if task.name == "ranking":
        # A query is described by its best answer.
        order = np.lexsort((-split.truth, pairs.groups))
        rows = order[np.unique(pairs.groups[order], return_index=True)[1]]
        title, values = "MAP", _by_query(split)["map"]
        rows, values = rows[np.isfinite(values)], values[np.isfinite(values)]
    elif task.name == "regression":
        title, rows, values = "Mean error", np.arange(len(pairs)), np.abs(split.guess - split.truth)
    else:
        title, rows, values = "Accuracy", np.arange(len(pairs)), split.guess == split.truth
    kept = np.random.default_rng(0).permutation(len(rows))[:_MOST_SLICED]
    if not len(kept):
        return []
    caption = "Groups of about equal size, each with its 95% interval."
    if len(kept) < len(rows):
        caption += f" From a sample of {len(kept):,}."
    pairs, values = pairs.take(rows[kept]), values[kept]
    first, second = [*map(words, pairs.text_a)], [*map(words, pairs.text_b or [""] * len(pairs))]
    what = "the query and its best answer" if task.name == "ranking" else "the row"
    lengths = [len(a) + len(b) for a, b in zip(first, second, strict=True)]
    ways = [("length", f"words in {what}", lengths)]
    if pairs.text_b is not None:
        shared = [round(100 * jaccard(set(a), set(b))) for a, b in zip(first, second, strict=True)]
        ways.append(("word overlap", "% of words that both texts share", shared))
    return [_sliced(title, by, label, np.array(keys), values, caption) for by, label, keys in ways]


def _sliced(
    title: str, by: str, label: str, keys: np.ndarray, values: np.ndarray, caption: str
) -> Chart:
    count = min(_SLICES, max(len(keys) // 10, 1))
    edges = np.quantile(keys, np.arange(1, count) / count, method="lower")
    which = np.searchsorted(edges, keys)
    names, points = [], []
    for each in np.unique(which):
        inside, part = keys[which == each], values[which == each]
        names.append("–".join(map(str, dict.fromkeys([inside.min(), inside.max()]))))
        mean, reach = part.mean(), 1.96 * part.std() / max(len(part) - 1, 1) ** 0.5
        ends = (
            wilson(mean, len(part)) if part.dtype == bool else [max(mean - reach, 0), mean + reach]
        )
        points.append([mean, ends[0], min(ends[1], 1) if title == "MAP" else ends[1]])
    means, lows, highs = np.array(points).T
    chart = Chart(
        f"{title} by {by}", categories(label, names), scale(title.lower(), lows, highs), caption
    )
    chart.draw("line", "guide", [-0.5, len(names) - 0.5], [values.mean()] * 2, name="all together")
    chart.draw("whiskers", "first", np.arange(len(names)), lows, highs)
    chart.draw("dots", "first", np.arange(len(names)), means)
    return chart
