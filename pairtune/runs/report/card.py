"""The model card: README.md in a run's best/, fit to be shared with the weights."""

import re
from pathlib import Path

from huggingface_hub import ModelCardData
from tabulate import tabulate

from pairtune.evaluation.summary import span
from pairtune.models import lstm
from pairtune.models.spec import Spec
from pairtune.runs.record import Record
from pairtune.runs.report.summary import how_trained
from pairtune.tasks.base import Task
from pairtune.tasks.metrics import figure
from pairtune.utils.files import write_text
from pairtune.utils.wording import printable

_MOST_LABELS = 50
# Chosen by name, so that no folder or column name of the user's is shared by accident.
_SETTINGS = (
    *("encoder", "max_length", "max_length_a", "max_length_b", "epochs", "batch_size"),
    *("gradient_accumulation", "learning_rate", "layer_decay", "warmup", "weight_decay"),
    *("max_grad_norm", "dropout", "freeze_layers", "class_weights", "seed"),
    *("symmetric", "memory_tokens", "dropout_scale"),
)


def write_card(best_folder: Path, record: Record, spec: Spec) -> None:
    task, base, bi = spec.as_task, _hub_name(record.config.model), spec.encoder == "bi"
    facts = ModelCardData(
        library_name="sentence-transformers" if bi else "transformers",
        pipeline_tag="sentence-similarity" if bi else task.head.pipeline,
        base_model=base,
        tags=["pairtune", task.name, f"{spec.encoder}-encoder"],
        metrics=[name for name in task.metric_names if name != "loss"],
    )
    settings = {name: getattr(record.config, name) for name in _SETTINGS}
    chosen = " ".join(how_trained(record)) or (
        f"These are the weights of epoch {record.best_epoch}, the best on dev, so dev's scores "
        "lean high."
    )
    parts = [
        f"---\n{facts.to_yaml()}\n---",
        f"# {task.name.capitalize()} of {'single texts' if spec.single_text else 'sentence pairs'}",
        f"{f'`{base}`' if base else 'A local model'}, trained with pairtune on "
        f"{record.data['train'].rows:,} rows. It gives {task.head.meaning}.",
        *_labels(task),
        "## Scores",
        _scores(record, task),
        f"{chosen} On text unlike the training data, expect less.",
        "## Use",
        *_caveats(spec),
        *_usage(spec, best_folder),
        "## Training",
        _table(
            ["setting", "value"],
            [[f"`{name}`", str(value)] for name, value in settings.items() if value is not None],
        ),
    ]
    write_text(best_folder / "README.md", "\n\n".join(parts) + "\n")


def write_shared_card(folder: Path, source: Path, spec: Spec, one_logit: bool) -> None:
    """The card in `source`, with whatever its owner has added; or a bare one."""
    if (own := source / "README.md").is_file():
        card = own.read_text(encoding="utf-8", errors="replace")
    else:
        facts = ModelCardData(library_name="transformers", tags=["pairtune", spec.task])
        parts = [f"---\n{facts.to_yaml()}\n---", f"It gives {spec.as_task.head.meaning}."]
        card = "\n\n".join([*parts, *_labels(spec.as_task), "## Use", *_usage(spec, folder)]) + "\n"
    if one_logit:
        positive = _plain(str(spec.as_task.positive))
        meaning = f"one logit, whose sigmoid is the probability of {positive}"
        usage = _code(
            "from sentence_transformers import CrossEncoder\n",
            'print(CrossEncoder(".").rank("A query.", ["A text.", "Another text."]))',
        )
        lines = [f"{spec.decision} Apply it to that probability."] * bool(spec.decision)
        card = re.sub(r"(?ms)^## (Labels|Use)$.*?(?=^## |\Z)", "", card)
        card = card.replace(spec.as_task.head.meaning, meaning).rstrip()
        card = (
            "\n\n".join([card, "## Use", *lines, *_caveats(spec.but(decision=None)), usage]) + "\n"
        )
    write_text(folder / "README.md", card)


def _hub_name(model: str) -> str | None:
    named = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model, re.ASCII)
    return model if named and model != "lstm" and not Path(model).exists() else None


def _labels(task: Task) -> list[str]:
    if not task.labels:
        return []
    rows = [[str(at), _plain(label)] for at, label in enumerate(task.labels[:_MOST_LABELS])]
    parts = [
        "## Labels",
        _table(["grade, from the worst" if task.kind.by_query else "output", "label"], rows),
    ]
    if len(task.labels) > _MOST_LABELS:
        parts.append("The rest are in `config.json`.")
    return parts + ([f"The positive label is {_plain(task.positive)}."] if task.positive else [])


def _scores(record: Record, task: Task) -> str:
    splits = {
        name: scores for name, scores in (("dev", record.dev), ("test", record.test)) if scores
    }
    rows = []
    for metric in task.metric_names:
        rows.append([f"`{metric}`"])
        for scores in splits.values():
            interval = span(metric, scores.get(f"{metric}_interval"))
            rows[-1] += [figure(metric, scores.get(metric)), interval]
    return _table(["metric", *(cell for name in splits for cell in (name, "95% interval"))], rows)


def _caveats(spec: Spec) -> list[str]:
    """What pairtune does with this model, and other libraries do not."""
    lines = [f"{spec.decision} pairtune applies it; elsewhere, apply it to the probability."]
    orders = "pairtune averages the logits of both orders of the texts; other libraries read one."
    return lines * bool(spec.decision) + [orders] * (spec.symmetric and spec.encoder == "cross")


def _usage(spec: Spec, folder: Path) -> list[str]:
    single = spec.single_text
    texts = '"A text."' if single else '"A first text.", "A second text."'
    parts = [
        'Run these in this folder, or put its path in place of `"."`.',
        _code(
            "import pairtune\n",
            'model = pairtune.load(".")',
            f"print(model.predict([{texts if single else f'({texts})'}]))",
        ),
    ]
    if lstm.FAMILY.encode() in (folder / "config.json").read_bytes():  # Only pairtune opens it.
        return parts
    if spec.encoder == "bi":
        return parts + [
            "For the vector of each text:",
            _code(
                "from sentence_transformers import SentenceTransformer\n",
                f'print(SentenceTransformer(".").encode([{texts}]).shape)',
            ),
        ]
    auto = f"AutoModelFor{'Token' if spec.as_task.head.per_token else 'Sequence'}Classification"
    read, sides = spec.as_task.head.readout, spec.max_length_a or spec.max_length_b
    return parts + [
        "With transformers alone" + (", which applies no limit to each side:" if sides else ":"),
        _code(
            f"from transformers import {auto}, AutoTokenizer\n",
            'tokenizer = AutoTokenizer.from_pretrained(".")',
            f'model = {auto}.from_pretrained(".")',
            f'inputs = tokenizer({texts}, truncation=True, return_tensors="pt")',
            f"print(model(**inputs).logits{read})",
        ),
    ]


def _code(*lines: str) -> str:
    return "\n".join(["```python", *lines, "```"])


def _table(header: list[str], rows: list[list[str]]) -> str:
    return tabulate(rows, header, tablefmt="github", disable_numparse=True)


def _plain(text: str) -> str:
    """Text that Markdown shows as it is. An underscore inside a word needs no escape."""
    text = re.sub(r"[\\`*\[\]|~$!:@#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
