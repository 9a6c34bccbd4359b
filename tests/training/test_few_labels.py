"""A file with few labels is trained on whole, and judged by cross-validation."""

import random
from functools import partial

import pandas as pd
import pytest
from runs import killed_at, results_of
from tiny import made_up_rows, save_random_model

import pairtune
from pairtune.training.auto import recipe

pytestmark = pytest.mark.slow


def write_rows(path, count, *, at_random=False):
    rows = pd.DataFrame(made_up_rows(count), columns=["text_a", "text_b", "label"])
    if at_random:
        rows["label"] = random.Random(0).choices(["yes", "no"], k=count)
    rows.to_csv(path, index=False)
    return path


def test_forty_labels_are_all_trained_on_and_the_last_line_is_honest(random_bert, tmp_path):
    file = write_rows(tmp_path / "labels.csv", 40, at_random=True)
    run = pairtune.train(file, model=random_bert, output_dir=tmp_path / "run", device="cpu")
    assert {name: split["rows"] for name, split in run["data"].items()} == {"train": 40}
    answers = pd.read_csv(run.output_dir / "dev_predictions.csv")
    accuracy = (answers.label == answers.prediction).mean()
    assert len(answers) == 40 and run.dev["accuracy"] == pytest.approx(accuracy) and accuracy < 0.75
    assert run.test is None
    assert f"(cross-validated accuracy {accuracy:.4f} on 40 rows, 95% interval" in str(run)
    for data in (None, file):
        assert pairtune.evaluate(run, data)["dev"]["accuracy"] == pytest.approx(accuracy)


def test_a_goal_is_chosen_on_the_out_of_fold_outputs(random_bert, tmp_path):
    file = write_rows(tmp_path / "labels.csv", 40, at_random=True)
    run = pairtune.train(file, model=random_bert, output_dir=tmp_path / "run", device="cpu")
    pairtune.evaluate(run, min_recall=1)
    answers = pd.read_csv(run.output_dir / "dev_predictions.csv")
    assert (answers.prediction[answers.label == "yes"] == "yes").all()
    assert run.dev["recall"] == 1 and run["decision"]["cross_validated"]


def test_a_few_held_out_rows_do_not_lead(random_bert, tmp_path):
    rows = pd.read_csv(write_rows(tmp_path / "labels.csv", 50))
    splits = {"train": rows[:44], "dev": rows[44:47], "test": rows[47:]}
    run = pairtune.train(**splits, model=random_bert, output_dir=tmp_path / "run", device="cpu")
    last = next(line for line in str(run).splitlines() if line.startswith("Best:"))
    assert "(cross-validated accuracy" in last and "test" not in last


def test_fine_tuning_with_no_dev_resumes_to_the_same_end(tmp_path, monkeypatch):
    """Four features cannot tell which words matter, so fine-tuning wins."""
    monkeypatch.setattr(recipe, "recipe_for", lambda *_: recipe.Recipe(1e-2, 1.0, "a tiny model"))
    model = save_random_model(tmp_path / "model", hidden_size=4, num_attention_heads=1)
    file = write_rows(tmp_path / "labels.csv", 200)

    def train(folder, **changes):
        return pairtune.train(
            file, model=model, output_dir=tmp_path / folder, device="cpu", dropout=0, **changes
        )

    whole = train("whole")
    assert not whole["start"]["head_only"] and whole.dev["accuracy"] > 0.9
    assert whole.best_epoch == len(whole.epochs)
    steps_in_folds = 4 * 5 * len(whole.epochs)
    with killed_at(steps_in_folds + 20):
        train("run")
    assert results_of(train("run", resume=True).output_dir) == results_of(whole.output_dir)


def test_deberta_is_fine_tuned_in_small_batches_unless_it_clearly_loses(tmp_path, capsys):
    """Neither way can learn random labels, so neither leads."""
    model = save_random_model(tmp_path / "model", "deberta-v3", head=True)
    file = write_rows(tmp_path / "labels.csv", 60, at_random=True)
    train = partial(pairtune.train, file, model=model, device="cpu")
    run = train(output_dir=tmp_path / "whole")
    assert (run["config"]["batch_size"], run["steps"], run.best_epoch) == (8, 32, 4)
    assert run["start"]["cross_validated_rows"] == 60 and run.dev["accuracy"] < 0.7
    assert "Fine-tuning was kept" in capsys.readouterr().out
    with killed_at(4 * 24 + 20):  # After the folds.
        train(output_dir=tmp_path / "run")
    train(output_dir=tmp_path / "run", resume=True)
    assert results_of(tmp_path / "run") == results_of(run.output_dir)


def test_rows_that_an_earlier_run_learnt_from_are_not_scored(random_bert, tmp_path):
    rows = pd.read_csv(write_rows(tmp_path / "labels.csv", 60, at_random=True))

    def train(folder, count, model):
        rows[:count].to_csv(tmp_path / "labels.csv", index=False)
        return pairtune.train(tmp_path / "labels.csv", model=model, output_dir=tmp_path / folder)

    first = train("first", 40, random_bert)
    with pytest.raises(pairtune.PairtuneError, match="none is left to judge by"):
        train("again", 40, first)
    second = train("second", 60, first)
    answers = pd.read_csv(second.output_dir / "dev_predictions.csv")
    assert answers.text_a.tolist() == rows.text_a[40:].tolist()
    accuracy = (answers.label == answers.prediction).mean()
    assert f"cross-validated accuracy {accuracy:.4f} on 20 rows" in str(second)
    assert pairtune.evaluate(second)["dev"]["accuracy"] == pytest.approx(accuracy)
    (tmp_path / "labels.csv").unlink()
    pairtune.evaluate(second, {"dev": rows}, min_recall=1)
    assert second["decision"]["min_recall"] == 1
