"""The report's charts: how training went, and where the model fails."""

import numpy as np

from pairtune.evaluation.baselines import jaccard, words
from pairtune.runs.record import Record
from pairtune.tasks.base import Scored
from pairtune.tasks.metrics import wilson
from pairtune.utils.charts import Chart, categories, counting, scale

_MOST_SLICED = 20_000
_SLICES = 5


def training_charts(record: Record, metric: str) -> list[Chart]:
    epochs, curve = record.epochs, record.curve
    if not epochs:
        return []
    ends, steps = list(range(1, len(epochs) + 1)), [point.step for point in curve]
    # The curve ends with the last epoch, even when training stopped early.
    along = np.array(steps) / max(steps, default=1) * len(epochs)
    train, dev = [each.train_loss for each in epochs], [each.dev.get("loss") for each in epochs]
    fine = [point.loss for point in curve]
    charts = [Chart("Loss", counting("epoch", 0, len(epochs)), scale("loss", train, dev, fine))]
    charts[0].draw("line", "faint", along, fine, name="train, by step")
    charts[0].join("second", ends, train, "train")
    charts[0].join("first", ends, dev, "dev")

    for name in dict.fromkeys(["accuracy"] * ("accuracy" in epochs[0].dev) + [metric]):
        dev = [each.dev.get(name) for each in epochs]
        train = [each.train_accuracy if name == "accuracy" else None for each in epochs]
        across = counting("epoch", 0.7, len(epochs) + 0.3)
        charts.append(Chart(_title(name), across, scale(name, train, dev)))
        charts[-1].join("second", ends, train, "train")
        charts[-1].join("first", ends, dev, "dev")
    if curve:
        rates = [point.learning_rate for point in curve]
        rate = Chart("Learning rate", counting("step", 0, max(steps) or 1), scale("", [0], rates))
        rate.draw("line" if len(steps) > 1 else "dots", "first", steps, rates, name="of the head")
        charts.append(rate)
    return charts


def _title(metric: str) -> str:
    short = {"map": "MAP", "mrr": "MRR", "ndcg": "nDCG", "auc": "AUC", "mcc": "MCC"}
    return short.get(metric, metric.capitalize().replace("_f1", " F1"))


def slice_charts(split: Scored) -> list[Chart]:
    """How well the model does on short and long rows, and on those that share few or many words."""
    pairs, task = split.pairs, split.task
    title, rows, values = task.merits(split)
    kept = np.random.default_rng(0).permutation(len(rows))[:_MOST_SLICED]
    if not len(kept):
        return []
    caption = "Groups of about equal size, each with its 95% interval."
    if len(kept) < len(rows):
        caption += f" From a sample of {len(kept):,}."
    pairs, values = pairs.take(rows[kept]), values[kept]
    first, second = [*map(words, pairs.text_a)], [*map(words, pairs.text_b or [""] * len(pairs))]
    what = "the query and its best answer" if task.kind.by_query else "the row"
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
