import json
import re
from dataclasses import replace

import numpy as np
import pytest
from huggingface_hub import ModelCard
from made_up import labelled, record_for
from tiny import TINY_BERT

from pairtune.data.pairs import Splits
from pairtune.evaluation.assess import assess
from pairtune.evaluation.verdict import Verdict
from pairtune.models.spec import Spec
from pairtune.runs.record import read_record
from pairtune.runs.report.card import restate_threshold, write_card
from pairtune.tasks import Classification
from pairtune.tasks.decisions import Decision


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["trained_run", "regression_run", "ranking_run", "bi_run", "single_run"]
)
def test_the_card_is_true_and_its_code_runs(request, monkeypatch, capsys, name):
    run = request.getfixturevalue(name)
    record = json.loads((run / "run.json").read_text(encoding="utf-8"))
    card = ModelCard.load(run / "best/README.md")
    assert card.data.base_model == TINY_BERT
    assert record["task"] in card.data.tags
    assert f"| `{record['metric']}` | {record['test'][record['metric']]:.4f} |" in re.sub(
        " +", " ", card.text
    )
    assert run.parent.name not in card.content
    monkeypatch.chdir(run / "best")
    snippets = re.findall(r"```python\n(.*?)```", card.text, re.S)
    assert len(snippets) == 2
    for snippet in snippets:
        capsys.readouterr()
        exec(snippet, {})
        assert capsys.readouterr().out


def test_a_local_model_and_odd_labels(trained_run, tmp_path):
    record = read_record(trained_run)
    record = record.but(config=replace(record.config, model=str(tmp_path)))
    labels = ("<b>a|b</b>\n# c", "not_same")
    (tmp_path / "config.json").write_bytes((trained_run / "best" / "config.json").read_bytes())
    spec = Spec(task="classification", labels=labels, max_length=128)
    write_card(tmp_path, record, spec, Verdict("no better", f"It answers {labels[0]}."))
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.base_model is None and tmp_path.name not in card.content
    text = re.sub(" +", " ", card.text)
    assert r"| 0 | &lt;b&gt;a\|b&lt;/b&gt;\\n\# c |" in text
    assert "| 1 | not_same |" in text and "<b>" not in text


SPEC = Spec(task="classification", labels=("0", "1"), max_length=128)


def card_in(best, model="owner/model", test_rows=200, decision=None, **changes):
    """Write the card of a made-up run that began with `model`, and return its text."""
    truth = {"dev": [0, 1] * 50, "test": [0, 1] * (test_rows // 2)}
    splits = Splits(None, labelled(truth["dev"]), labelled(truth["test"]))
    outputs = {name: np.eye(2)[labels] for name, labels in truth.items()}
    assessment = assess(Classification(SPEC.labels), splits, outputs, decision=decision)
    record = record_for(assessment, model=str(model), **changes)
    best.mkdir(parents=True, exist_ok=True)
    (best / "config.json").write_text("{}")
    write_card(best, record, SPEC.but(decision=assessment.decision), assessment.verdict)
    return re.sub(" +", " ", (best / "README.md").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "licence", "data"),
    [
        ("MoritzLaurer/mDeBERTa-v3-base-mnli-xnli", "mit", "XNLI (CC BY-NC 4.0)"),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "apache-2.0", "MS MARCO"),
        ("bert-base-uncased", "apache-2.0", None),
    ],
)
def test_the_card_names_the_starts_terms_also_through_an_earlier_run(
    tmp_path, model, licence, data
):
    first = card_in(tmp_path / "first/best", model)
    second = card_in(tmp_path / "second/best", tmp_path / "first")
    (tmp_path / "first").rename(tmp_path / "moved")
    rewritten = card_in(tmp_path / "second/best", tmp_path / "first")
    for text in (first, second, rewritten):
        assert f"`{model}`, whose licence is {licence}." in text
        assert (
            (f"Its training data includes {data}" in text) if data else ("commercial" not in text)
        )
        assert tmp_path.name not in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("front_matter", "said"),
    [
        ("license: cc-by-nc-4.0", "cc-by-nc-4.0. That licence does not allow commercial use"),
        ("license: mit\ndatasets: [facebook/anli]", "mit. Its training data includes ANLI"),
        ("license: [broken", "Look up its licence"),
        (None, "Look up its licence"),
    ],
)
def test_another_starts_terms_come_from_its_cached_card(tmp_path, monkeypatch, front_matter, said):
    repository = tmp_path / "hub/models--owner--model"
    (repository / "snapshots/abc").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    if front_matter:
        (repository / "snapshots/abc/README.md").write_text(f"---\n{front_matter}\n---\nText.")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    assert said in card_in(tmp_path / "best")


@pytest.mark.parametrize(("test_rows", "first"), [(4, "cross-validation"), (200, "test")])
def test_cross_validation_leads_when_few_rows_are_held_out(tmp_path, test_rows, first):
    data = {
        name: {"source": name, "rows": rows, "digest": "0"}
        for name, rows in (("train", 100), ("test", test_rows))
    }
    start = {"cross_validation": {"accuracy": 1.0}}
    text = card_in(tmp_path, test_rows=test_rows, data=data, start=start)
    assert f"| metric | {first} (" in text
    assert "dev" not in text


@pytest.mark.parametrize("old", [Decision(), Decision(threshold=0.625)])
def test_a_new_threshold_leaves_nothing_stale_in_a_card(tmp_path, old):
    assert "| `accuracy` |" in card_in(tmp_path, decision=old)
    new = Decision(threshold=0.25, min_recall=0.9, dev_precision=0.5, dev_recall=0.95)
    restate_threshold(tmp_path, old, new)
    text = (tmp_path / "README.md").read_text()
    assert text.count("Threshold: ") == 1 and str(new) in text
    assert "`auc`" in text and "`accuracy`" not in text and "`recall`" not in text
    assert "It finds" not in text
