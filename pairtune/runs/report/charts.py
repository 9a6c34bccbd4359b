"""The report's charts: how training went, and on which kinds of row the model fails."""

from dataclasses import replace

import numpy as np

from pairtune.evaluation.analysis import Analysis
from pairtune.evaluation.analysis.parts import RowScores
from pairtune.evaluation.words import jaccard, words
from pairtune.runs.record import Record
from pairtune.tasks.metrics import wilson
from pairtune.utils.charts import Chart, categories, counting, scale

_MOST_SLICED = 20_000
_SLICES = 5
_FEWEST_IN_SLICE = 10
_TITLES = {"map": "MAP", "mrr": "MRR", "ndcg": "nDCG", "auc": "AUC", "mcc": "MCC"}


def training_charts(record: Record, metric: str, dev_name: str) -> list[Chart]:
    """The loss, the metrics and the learning rate over the run. `dev_name` goes in the legends."""
    if not record.epochs:
        return []
    charts = [_loss_chart(record, dev_name)]
    if "accuracy" in record.epochs[0].dev and metric != "accuracy":
        charts.append(_metric_chart(record, "accuracy", dev_name))
    charts.append(_metric_chart(record, metric, dev_name))
    if record.curve:
        charts.append(_learning_rate_chart(record))
    return charts


def _loss_chart(record: Record, dev_name: str) -> Chart:
    epochs, steps = record.epochs, [point.step for point in record.curve]
    train, dev = [each.train_loss for each in epochs], [each.dev.get("loss") for each in epochs]
    by_step = [point.loss for point in record.curve]
    chart = Chart("Loss", counting("epoch", 0, len(epochs)), scale("loss", train, dev, by_step))
    # The curve ends with the last epoch, even when training stopped early.
    in_epochs = np.array(steps) / max(steps, default=1) * len(epochs)
    chart.draw("line", "faint", in_epochs, by_step, name="train, by step")
    chart.join("second", range(1, len(epochs) + 1), train, "train")
    chart.join("first", range(1, len(epochs) + 1), dev, dev_name)
    return chart


def _metric_chart(record: Record, metric: str, dev_name: str) -> Chart:
    epochs = record.epochs
    dev = [each.dev.get(metric) for each in epochs]
    train = [each.train_accuracy if metric == "accuracy" else None for each in epochs]
    title = record.worded(_TITLES.get(metric, metric.capitalize().replace("_f1", " F1")))
    chart = Chart(title, counting("epoch", 0.7, len(epochs) + 0.3), scale(metric, train, dev))
    chart.join("second", range(1, len(epochs) + 1), train, "train")
    chart.join("first", range(1, len(epochs) + 1), dev, dev_name)
    return chart


def _learning_rate_chart(record: Record) -> Chart:
    steps = [point.step for point in record.curve]
    rates = [point.learning_rate for point in record.curve]
    chart = Chart("Learning rate", counting("step", 0, max(steps) or 1), scale("", [0], rates))
    chart.draw("line" if len(steps) > 1 else "dots", "first", steps, rates, name="of the head")
    return chart


def slice_charts(analysis: Analysis) -> list[Chart]:
    """How well the model does on short and long rows, and on those that share few or many words."""
    split, scores = analysis.split, analysis.row_scores()
    kept = np.random.default_rng(0).permutation(len(scores.rows))[:_MOST_SLICED]
    if not len(kept):
        return []
    caption = "Groups of about equal size, each with its 95% interval."
    if len(kept) < len(scores.rows):
        caption += f" From a sample of {len(kept):,}."
    scores = scores._replace(rows=scores.rows[kept], values=scores.values[kept])
    pairs = split.pairs.take(scores.rows)
    second_texts = pairs.text_b or [""] * len(pairs)
    rows = list(zip(map(words, pairs.text_a), map(words, second_texts), strict=True))

    lengths = np.array([len(a) + len(b) for a, b in rows])
    charts = [_sliced(scores, lengths, "length", f"words in {analysis.row_name}")]
    if pairs.text_b is not None:
        shared = np.array([round(100 * jaccard(set(a), set(b))) for a, b in rows])
        charts.append(_sliced(scores, shared, "word overlap", "% of words that both texts share"))
    return [replace(chart, caption=caption) for chart in charts]


def _sliced(scores: RowScores, keys: np.ndarray, by: str, axis_label: str) -> Chart:
    """The mean score in slices of the rows, from the lowest `keys` to the highest."""
    slices = min(_SLICES, max(len(keys) // _FEWEST_IN_SLICE, 1))
    edges = np.quantile(keys, np.arange(1, slices) / slices, method="lower")
    slice_of_row = np.searchsorted(edges, keys)
    names, points = [], []
    for number in np.unique(slice_of_row):
        inside = slice_of_row == number
        least, most = keys[inside].min(), keys[inside].max()
        names.append(str(least) if least == most else f"{least}–{most}")
        points.append(_mean_and_interval(scores.values[inside], scores.highest))
    means, lows, highs = np.array(points).T

    axes = categories(axis_label, names), scale(scores.title.lower(), lows, highs)
    chart = Chart(f"{scores.title} by {by}", *axes)
    overall = scores.values.mean()
    chart.draw("line", "guide", [-0.5, len(names) - 0.5], [overall, overall], name="all together")
    chart.draw("whiskers", "first", np.arange(len(names)), lows, highs)
    chart.draw("dots", "first", np.arange(len(names)), means)
    return chart


def _mean_and_interval(values: np.ndarray, highest: float) -> list[float]:
    mean = values.mean()
    if values.dtype == bool:
        return [mean, *wilson(mean, len(values))]
    reach = 1.96 * values.std() / max(len(values) - 1, 1) ** 0.5
    return [mean, max(mean - reach, 0), min(mean + reach, highest)]
