"""What each metric and each baseline means, in a line that the report shows beside it."""

from pairtune.tasks.base import Task

_METRICS = {
    "accuracy": "The share of answers that are right.",
    "precision": "Of the rows that it flags, the share that are right.",
    "recall": "Of the rows that it should flag, the share that it finds.",
    "f1": "Precision and recall in one number, high only if both are. 1 is perfect.",
    "macro_f1": "The mean f1 of the labels, so that a rare one counts as much as a common one.",
    "micro_f1": "f1 over all labels together, so that common ones count more.",
    "mcc": "Agreement with the labels beyond chance: 0 is guessing, 1 is perfect.",
    "auc": "How well it sorts the rows, whatever the threshold: 0.5 is guessing, 1 is perfect.",
    "agreement": "The share of rows on which it gives the teacher's label, right or wrong.",
    "spearman": "Whether it puts rows in the same order as the labels: 0 is not at all, 1 exactly.",
    "pearson": "How closely its scores follow the labels: 0 is not at all, 1 exactly.",
    "map": "How near the top all of a query's right answers are. 1 is perfect.",
    "mrr": "How soon the first right answer comes: 1 if always first, 0.5 if always second.",
    "ndcg": "How near the order is to the best possible one, counting grades. 1 is perfect.",
    "ndcg_at_10": "The same, for the first ten results only.",
    "recall_at_10": "The share of a query's right answers that are among its first ten results.",
    "loss": "The error that training reduces. Lower is better.",
}

_COLUMNS = {
    "95% interval": "how far the score could move on other rows of the same kind",
    "without leaks": "the model, on the rows that are not also in train",
    "commonest label": "giving every row the commonest label",
    "always positive": "saying yes to everything",
    "mean score": "giving every row the mean of the labels",
    "random order": "shuffling each query's candidates",
    "word overlap": "a simple model that counts the words which both texts share",
    "word counts": "a simple model that counts words",
    "text a only": "a simple model that sees only the first text",
    "text b only": "a simple model that sees only the second text",
    "first stage": "the search's own order, with no reranker",
    "ceiling": "a perfect order of the candidates that the search returned",
    "base model": "the pretrained model, before fine-tuning",
    "teacher": "the model that this one learnt from",
}


def explain_metrics(task: Task) -> dict[str, str]:
    """A line for each metric that we can explain."""
    if task.head.picks_class and task.positive is None:
        return _METRICS | {"f1": "With more than two classes, the same as macro_f1."}
    return _METRICS


def explain_columns(header: list[str]) -> dict[str, str]:
    """A phrase for each column of a table of scores that needs one."""
    return {name: _COLUMNS[name] for name in header if name in _COLUMNS}
