import json
import re
from dataclasses import replace

import pytest
from huggingface_hub import ModelCard
from tiny import TINY_BERT

from pairtune.models.spec import Spec
from pairtune.runs.record import read_record
from pairtune.runs.report.card import write_card


@pytest.mark.parametrize(
    "name", ["trained_run", "regression_run", "ranking_run", "bi_run", "single_run"]
)
def test_the_card_is_true_and_its_code_runs(request, monkeypatch, capsys, name):
    run = request.getfixturevalue(name)
    record = json.loads((run / "run.json").read_text(encoding="utf-8"))
    card = ModelCard.load(run / "best/README.md")
    assert card.data.base_model == TINY_BERT
    assert record["task"] in card.data.tags
    assert f"| `{record['metric']}` | {record['dev'][record['metric']]:.4f} |" in re.sub(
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
    write_card(tmp_path, record, Spec(task="classification", labels=labels, max_length=128))
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.base_model is None and tmp_path.name not in card.content
    text = re.sub(" +", " ", card.text)
    assert r"| 0 | &lt;b&gt;a\|b&lt;/b&gt;\\n\# c |" in text
    assert "| 1 | not_same |" in text
