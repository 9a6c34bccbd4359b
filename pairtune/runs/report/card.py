"""The model card: README.md in a run's best/, fit to be shared with the weights."""

import re
from pathlib import Path

from huggingface_hub import ModelCardData
from tabulate import tabulate

from pairtune.data.cells import join_fields
from pairtune.data.schema import Schema
from pairtune.evaluation.scores import CROSS_VALIDATION
from pairtune.evaluation.summary import span
from pairtune.evaluation.verdict import Verdict
from pairtune.models.format import LSTM_FAMILY
from pairtune.models.spec import Spec
from pairtune.runs.record import Record
from pairtune.runs.report.licence import Terms, start_terms
from pairtune.runs.report.summary import estimates, how_order_matters, how_trained, whose_labels
from pairtune.tasks.base import Task
from pairtune.tasks.decisions import Decision
from pairtune.tasks.metrics import figure
from pairtune.utils.files import write_text
from pairtune.utils.wording import count, printable

_CARD = "README.md"
_MOST_LABELS = 50
# Chosen by name, so that no folder or column name of the user's is shared by accident.
_SETTINGS = (
    *("encoder", "max_length", "max_length_a", "max_length_b", "epochs", "batch_size"),
    *("gradient_accumulation", "learning_rate", "layer_decay", "warmup", "weight_decay"),
    *("max_grad_norm", "dropout", "freeze_layers", "class_weights", "seed"),
    *("symmetric", "memory_tokens", "dropout_scale", "max_steps"),
)
_READOUTS = {"softmax": ".softmax(-1)", "sigmoid": ".sigmoid()", "identity": ""}
_MOVED_BY_THRESHOLD = ("precision", "recall", "accuracy", "agreement", "f1", "macro_f1", "mcc")
_APPLY_THRESHOLD = "pairtune applies this; elsewhere, apply it to the probabilities yourself."
_THRESHOLD_CHANGED = (
    "The threshold has changed since training, so the scores that depend on it are left out. "
    "`pairtune evaluate` measures them."
)


def write_card(best_folder: Path, record: Record, spec: Spec, verdict: Verdict) -> None:
    """Write the card of a finished run. It holds none of the user's texts or paths."""
    task, terms = spec.as_task, start_terms(record, best_folder)
    is_bi_encoder = spec.encoder == "bi"
    metadata = ModelCardData(
        library_name="sentence-transformers" if is_bi_encoder else "transformers",
        pipeline_tag="sentence-similarity" if is_bi_encoder else task.head.pipeline,
        tags=["pairtune", task.name, f"{spec.encoder}-encoder"],
        metrics=[name for name in task.metric_names if name != "loss"],
        **terms.metadata(record),
    )
    if terms.base_model is None:
        base = "A local model"
    elif terms.is_ancestor:
        base = f"A local model that came from `{terms.base_model}`"
    else:
        base = f"`{terms.base_model}`"
    settings = {name: getattr(record.config, name, None) for name in _SETTINGS}
    rows = record.data["train"].rows
    if record.teacher and record.teaching and record.teaching.trusted_rows:
        rows += record.teacher.unlabelled_rows
    parts = [
        _front_matter(metadata),
        f"# {task.name.capitalize()} of {'single texts' if spec.single_text else 'sentence pairs'}",
        f"{base}, trained with pairtune on {count(rows, 'row')}. It gives {task.head.meaning}.",
        *([_plain(whose_labels(record))] if record.teaching else []),
        "## Verdict",
        *map(_plain, verdict.lines),
        *_labels(task),
        *_scores(record, spec),
        "## Use",
        *_caveats(spec),
        *_usage(spec, best_folder),
        *_licence(record, terms),
        "## Training",
        _table(
            ["setting", "value"],
            [[f"`{name}`", str(value)] for name, value in settings.items() if value is not None],
        ),
    ]
    write_text(best_folder / _CARD, _joined(parts))


def write_shared_card(folder: Path, source: Path, spec: Spec, one_logit: bool) -> None:
    """Write an export's card: the one in `source`, with what its owner has added, or a bare one."""
    task = spec.as_task
    if (source / _CARD).is_file():
        card = (source / _CARD).read_text(encoding="utf-8", errors="replace")
    else:
        metadata = ModelCardData(library_name="transformers", tags=["pairtune", spec.task])
        opening = [_front_matter(metadata), f"It gives {task.head.meaning}.", *_labels(task)]
        card = _joined([*opening, "## Use", *_caveats(spec), *_usage(spec, folder)])
    write_text(folder / _CARD, _for_one_logit(card, spec) if one_logit else card)


def restate_threshold(folder: Path, old: Decision, new: Decision) -> None:
    """Bring the card of a model that has no run up to date with its new threshold.

    The scores that the threshold moves cannot be measured again here, so they are taken out.
    """
    if not (folder / _CARD).is_file():
        return
    card = (folder / _CARD).read_text(encoding="utf-8", errors="replace")
    line = f"{new} {_APPLY_THRESHOLD}"
    card, replaced = re.subn(r"(?m)^(Threshold: \d|Review: ).*$", line, card)
    if not replaced:
        card, replaced = re.subn(r"(?m)^## Use$", f"## Use\n\n{line}", card, count=1)
    if not replaced:
        card = _joined([card.rstrip(), line])
    if old.threshold != new.threshold:
        card = re.sub(r"(?ms)^## Verdict$.*?(?=^## |\Z)", "", card)
        stale_rows = rf"(?m)^\| `({'|'.join(_MOVED_BY_THRESHOLD)})` .*\n"
        card, removed = re.subn(stale_rows, "", card)
        if removed:
            card = re.sub(r"(?m)^## Scores$", f"## Scores\n\n{_THRESHOLD_CHANGED}", card, count=1)
        card = re.sub(r"Cross-validated (accuracy|f1|macro_f1|mcc) on .*?\)\. ?", "", card)
    write_text(folder / _CARD, card)


def _for_one_logit(card: str, spec: Spec) -> str:
    """The card of a two-class model, rewritten for its export with a single output."""
    task = spec.as_task
    meaning = f"one logit, whose sigmoid is the probability of {_plain(str(task.positive))}"
    card = re.sub(r"(?ms)^## (Labels|Use)$.*?(?=^## |\Z)", "", card)
    parts = [card.replace(task.head.meaning, meaning).rstrip(), "## Use"]
    if spec.decision.threshold is not None:
        parts.append(f"{spec.decision} Apply it to that probability.")
    usage = _code(
        "from sentence_transformers import CrossEncoder\n",
        'print(CrossEncoder(".").rank("A query.", ["A text.", "Another text."]))',
    )
    return _joined([*parts, *_caveats(spec.but(decision=Decision())), usage])


def _labels(task: Task) -> list[str]:
    if not task.labels:
        return []
    rows = [[str(at), _plain(label)] for at, label in enumerate(task.labels[:_MOST_LABELS])]
    heading = "output" if task.labels == task.head.names else "grade, from the worst"
    parts = ["## Labels", _table([heading, "label"], rows)]
    if len(task.labels) > _MOST_LABELS:
        parts.append("The rest are in `config.json`.")
    if task.positive:
        parts.append(f"The positive label is {_plain(task.positive)}.")
    return parts


def _scores(record: Record, spec: Spec) -> list[str]:
    """The section of scores, with the estimate to trust in the first column."""
    found, metrics = estimates(record), list(spec.as_task.metric_names)
    has_threshold = spec.decision.threshold is not None
    if has_threshold:
        metrics = ["precision", "recall", *metrics]
    header = ["metric"]
    for estimate in found:
        header += [f"{estimate.name} ({count(estimate.rows, 'row')})", "95% interval"]
    rows = []
    for metric in metrics:
        rows.append([f"`{record.worded(metric)}`"])
        for _, _, scores in found:
            interval = span(metric, scores.get(f"{metric}_interval"))
            rows[-1] += [figure(metric, scores.get(metric)), interval]

    notes = [*how_order_matters(record), *how_trained(record)]
    if record.fold:
        notes.append(f"These weights were trained without fold {record.fold} of the training rows.")
    if "dev" in record.data and not record.start.cross_validation:
        notes.append(
            f"These are the weights of epoch {record.best_epoch}, the best on dev, so dev's scores "
            "lean high."
        )
    elif found[0].name == CROSS_VALIDATION and len(found) > 1:
        notes.append("Judge by the cross-validation: the held-out rows are too few.")
    if has_threshold and any("threshold" not in each.scores for each in found):
        notes.append("The cross-validation was scored with no threshold.")
    notes.append("On text unlike the training data, expect less.")
    return ["## Scores", _table(header, rows), " ".join(notes)]


def _caveats(spec: Spec) -> list[str]:
    """What pairtune does with this model, and other libraries do not."""
    lines = []
    if (schema := spec.reading) and schema.context:
        lines.append(_how_to_join_context(schema))
    if str(spec.decision):
        lines.append(f"{spec.decision} {_APPLY_THRESHOLD}")
    if spec.decision.label_thresholds:
        lines.append(
            "pairtune gives a label where its probability reaches that label's own threshold. "
            "They are in `config.json`, under `pairtune.decision.label_thresholds`."
        )
    if spec.symmetric and spec.encoder == "cross":
        lines.append(
            "pairtune averages the logits of both orders of the texts; other libraries read one."
        )
    return lines


def _how_to_join_context(schema: Schema) -> str:
    assert schema.context
    titles = schema.context.titles
    cells = [["…"] for _ in titles] if len(titles) > 1 else [["CONTEXT"]]
    (context,) = join_fields([column.name or "" for column in schema.context.columns], cells)
    (example,), _ = schema.with_context([context], ["TEXT"], None)
    where = "each text" if schema.context_on_both else "the first text"
    return (
        f"The model reads a third text, from {_plain(' and '.join(titles))}. pairtune puts it "
        f"before {where}, with a colon and a space, unless it is empty. With any other library, "
        f"build {where} so yourself: {_plain(example)}"
    )


def _usage(spec: Spec, folder: Path) -> list[str]:
    """Code that runs the model: with pairtune, and without it where that is possible."""
    texts = '"A text."' if spec.single_text else '"A first text.", "A second text."'
    row = texts if spec.single_text else f"({texts})"
    if (schema := spec.reading) and schema.context:
        row = f'("A context", {texts})'
        joined = 2 if schema.context_on_both else 1
        texts = texts.replace('"A ', '"A context: A ', joined)
    parts = [
        'Run these in this folder, or put its path in place of `"."`.',
        _code("import pairtune\n", 'model = pairtune.load(".")', f"print(model.predict([{row}]))"),
    ]
    if LSTM_FAMILY.encode() in (folder / "config.json").read_bytes():  # Only pairtune opens it.
        return parts
    if spec.encoder == "bi":
        code = _code(
            "from sentence_transformers import SentenceTransformer\n",
            f'print(SentenceTransformer(".").encode([{texts}]).shape)',
        )
        return [*parts, "For the vector of each text:", code]

    head = spec.as_task.head
    auto = f"AutoModelFor{'Token' if head.per_token else 'Sequence'}Classification"
    introduction = "With transformers alone:"
    if spec.max_length_a or spec.max_length_b:
        introduction = "With transformers alone, which applies no limit to each side:"
    code = _code(
        f"from transformers import {auto}, AutoTokenizer\n",
        'tokenizer = AutoTokenizer.from_pretrained(".")',
        f'model = {auto}.from_pretrained(".")',
        f'inputs = tokenizer({texts}, truncation=True, return_tensors="pt")',
        f"print(model(**inputs).logits{_READOUTS[head.link]})",
    )
    return [*parts, introduction, code]


def _licence(record: Record, terms: Terms) -> list[str]:
    """The section on the base model's terms; nothing for a model trained from scratch."""
    if record.config.model == "lstm":
        return []
    base = f"`{terms.base_model}`" if terms.base_model else "the base model"
    if terms.licence:
        lines = [f"These weights derive from {base}, whose licence is {_plain(terms.licence)}."]
    else:
        lines = [f"These weights derive from {base}. Look up its licence before you share them."]
    if terms.non_commercial_data:
        data = " and ".join(map(_plain, terms.non_commercial_data))
        lines.append(f"Its training data includes {data}: check that before commercial use.")
    elif terms.licence and "-nc" in terms.licence.lower():
        lines.append("That licence does not allow commercial use.")
    lines.append("The terms of the data that pairtune fine-tuned it on also apply.")
    return ["## Licence", " ".join(lines)]


def _front_matter(metadata: ModelCardData) -> str:
    return f"---\n{metadata.to_yaml()}\n---"


def _joined(paragraphs: list[str]) -> str:
    return "\n\n".join(paragraphs) + "\n"


def _code(*lines: str) -> str:
    return "\n".join(["```python", *lines, "```"])


def _table(header: list[str], rows: list[list[str]]) -> str:
    return tabulate(rows, header, tablefmt="github", disable_numparse=True)


def _plain(text: str) -> str:
    """Text that Markdown shows as it is. It spares a colon that ends a word, and an inner _."""
    text = re.sub(r"[\\`*\[\]|~$!@#]|:(?! )|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
