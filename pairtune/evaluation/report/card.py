"""The model card: README.md in a run's best/, fit to be shared with the weights."""

import json
import re
from pathlib import Path
from typing import Any

from pairtune.evaluation.summary import figure, span
from pairtune.tasks.base import TASKS
from pairtune.utils.files import write_text
from pairtune.utils.wording import printable

_MOST_LABELS = 50
# Chosen by name, so that no folder or column name of the user's is shared by accident.
_SETTINGS = (
    *("encoder", "max_length", "max_length_a", "max_length_b", "epochs", "batch_size"),
    *("gradient_accumulation", "learning_rate", "layer_decay", "warmup", "weight_decay"),
    *("max_grad_norm", "dropout", "freeze_layers", "class_weights", "seed"),
)
_OUTPUTS = {
    "classification": "one logit for each label; their softmax gives the probabilities",
    "regression": "one number, on the scale of the training labels",
    "ranking": "one logit; the higher it is, the better the second text answers the first",
}


def write_card(best_folder: Path, record: dict[str, Any]) -> None:
    config, task = record["config"], record["task"]
    base = _hub_name(str(config["model"]))
    rows = ((record.get("data") or {}).get("train") or {}).get("rows")
    unit = "single texts" if _single(best_folder, config) else "sentence pairs"
    parts = [
        _front_matter(record, base),
        f"# {task.capitalize()} of {unit}",
        f"{f'`{base}`' if base else 'A local model'}, fine-tuned with pairtune"
        f"{f' on {rows:,} rows' if rows else ''}. It gives {_OUTPUTS[task]}.",
        *_labels(record),
        "## Scores",
        _scores(record),
        f"These are the weights of epoch {record['best_epoch']}, the best on dev, so dev's scores "
        "lean high. On text unlike the training data, expect less.",
        "## Use",
        *_usage(task, config, unit == "single texts"),
        "## Training",
        _table(
            ["setting", "value"],
            [
                [f"`{name}`", str(config[name])]
                for name in _SETTINGS
                if config.get(name) is not None
            ],
        ),
    ]
    write_text(best_folder / "README.md", "\n\n".join(parts) + "\n")


def _hub_name(model: str) -> str | None:
    named = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model, re.ASCII)
    return model if named and not Path(model).exists() else None


def _single(folder: Path, config: dict[str, Any]) -> bool:
    """A header can make a run one of single texts without the flag; the saved model knows."""
    path = folder / "config.json"
    saved = json.loads(path.read_text(encoding="utf-8")) if path.is_file() else {}
    return bool(saved.get("pairtune", config).get("single_text"))


def _front_matter(record: dict[str, Any], base: str | None) -> str:
    bi, task = record["config"].get("encoder") == "bi", record["task"]
    pipeline = "text-ranking" if task == "ranking" else "text-classification"
    values = {
        "library_name": "sentence-transformers" if bi else "transformers",
        "pipeline_tag": "sentence-similarity" if bi else pipeline,
        "base_model": base,
        "tags": ["pairtune", task, "bi-encoder" if bi else "cross-encoder"],
        "metrics": [name for name in TASKS[task].metric_names if name != "loss"],
    }
    # YAML reads JSON.
    lines = [f"{key}: {json.dumps(value)}" for key, value in values.items() if value]
    return "\n".join(["---", *lines, "---"])


def _labels(record: dict[str, Any]) -> list[str]:
    if not (labels := record.get("labels")):
        return []
    first = "output" if record["task"] == "classification" else "grade, from the worst"
    rows = [[str(at), _plain(label)] for at, label in enumerate(labels[:_MOST_LABELS])]
    more = ["The rest are in `config.json`."] if len(labels) > _MOST_LABELS else []
    return ["## Labels", _table([first, "label"], rows), *more]


def _scores(record: dict[str, Any]) -> str:
    splits = {name: record[name] for name in ("dev", "test") if record.get(name)}
    rows = []
    for metric in TASKS[record["task"]].metric_names:
        rows.append([f"`{metric}`"])
        for scores in splits.values():
            interval = span(metric, scores.get(f"{metric}_interval"))
            rows[-1] += [figure(metric, scores.get(metric)), interval]
    return _table(["metric", *(cell for name in splits for cell in (name, "95% interval"))], rows)


def _usage(task: str, config: dict[str, Any], single: bool) -> list[str]:
    texts = '"A text."' if single else '"A first text.", "A second text."'
    parts = [
        'Run these in this folder, or put its path in place of `"."`.',
        _code(
            "import pairtune\n",
            'model = pairtune.load(".")',
            f"print(model.predict([{texts if single else f'({texts})'}]))",
        ),
    ]
    if config.get("encoder") == "bi":
        return parts + [
            "For the vector of each text:",
            _code(
                "from sentence_transformers import SentenceTransformer\n",
                f'print(SentenceTransformer(".").encode([{texts}]).shape)',
            ),
        ]
    read = {"classification": ".softmax(-1)", "ranking": ".sigmoid()", "regression": ""}[task]
    sides = config.get("max_length_a") or config.get("max_length_b")
    return parts + [
        "With transformers alone" + (", which applies no limit to each side:" if sides else ":"),
        _code(
            "from transformers import AutoModelForSequenceClassification, AutoTokenizer\n",
            'tokenizer = AutoTokenizer.from_pretrained(".")',
            'model = AutoModelForSequenceClassification.from_pretrained(".")',
            f'inputs = tokenizer({texts}, truncation=True, return_tensors="pt")',
            f"print(model(**inputs).logits{read})",
        ),
    ]


def _code(*lines: str) -> str:
    return "\n".join(["```python", *lines, "```"])


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _plain(text: str) -> str:
    """Text that Markdown shows as it is. An underscore inside a word needs no escape."""
    text = re.sub(r"[\\`*\[\]|~$!:@#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
