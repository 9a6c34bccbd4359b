import csv
import gc
import json
import shutil
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from runs import before_step, record_of, weights_of
from tiny import PADDED, TINY_BERT, made_up_rows, save_random_model, tokenizer_for, write_data
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

import pairtune
from pairtune import PairtuneError
from pairtune.config import Scoring
from pairtune.training import engine
from pairtune.training.trainer import Trainer

pytestmark = pytest.mark.slow

PAIRS = [row[:2] for row in made_up_rows(7, seed=9)] + [("apple " * 300, "red " * 200)]


def transformers_logits(run, pairs):
    model = AutoModelForSequenceClassification.from_pretrained(run / "best")
    tokenizer = AutoTokenizer.from_pretrained(run / "best")
    fed = tokenizer(*map(list, zip(*pairs, strict=True)), truncation=True, padding=True)
    with torch.no_grad():
        return model(**fed.convert_to_tensors("pt")).logits


def test_a_run_learns_and_leaves_the_promised_folder(trained_run):
    record = record_of(trained_run)
    assert record["test"]["accuracy"] > 2 / 3 and record["test"]["auc"] > 0.85
    assert (record["format_version"], record["labels"]) == (3, ["no", "yes"])
    assert record["engine"]["model"] == "packed"
    assert [epoch["epoch"] for epoch in record["epochs"]] == [1, 2, 3]
    first, _, last = record["epochs"]
    assert last["train_loss"] < first["train_loss"] and last["gpu_peak_bytes"] is None
    assert last["pairs_per_second"] == pytest.approx(96 / last["seconds"])
    assert last["ram_bytes"] > 0
    names = {path.name for path in trained_run.iterdir()} - {".lock"}
    assert names == {
        "run.json",
        "config.toml",
        "best",
        "report.html",
        "outputs.npz",
        "row_keys.npz",
        "dev_predictions.csv",
        "test_predictions.csv",
    }
    assert {tensor.dtype for tensor in weights_of(trained_run).values()} == {torch.float32}


def test_other_libraries_give_our_probabilities(trained_run):
    from sentence_transformers import CrossEncoder

    ours = pairtune.load(trained_run, long_text="truncate").predict_proba(PAIRS)
    np.testing.assert_allclose(transformers_logits(trained_run, PAIRS).softmax(1), ours, atol=1e-5)
    crossed = CrossEncoder(str(trained_run / "best")).predict(PAIRS, apply_softmax=True)
    np.testing.assert_allclose(crossed, ours, atol=1e-5)
    piped = pipeline("text-classification", str(trained_run / "best"), truncation=True)
    answer = piped({"text": PAIRS[-1][0], "text_pair": PAIRS[-1][1]})
    assert answer["score"] == pytest.approx(ours[-1].max(), abs=1e-5)


def test_scores_are_on_the_users_scale_in_every_library(regression_run):
    from sentence_transformers import CrossEncoder

    ours = np.array(pairtune.load(regression_run, long_text="truncate").predict(PAIRS))
    assert (
        ours.min() > 70 and ours.max() < 210 and record_of(regression_run)["test"]["pearson"] > 0.7
    )
    np.testing.assert_allclose(transformers_logits(regression_run, PAIRS)[:, 0], ours, rtol=1e-4)
    crossed = CrossEncoder(str(regression_run / "best")).predict(PAIRS)
    np.testing.assert_allclose(crossed, ours, rtol=1e-4)


def test_a_ranker_works_in_cross_encoder_rank(ranking_run):
    from sentence_transformers import CrossEncoder

    texts = ["red blue green", "apple pear plum", "train ship bus"]
    ranked = CrossEncoder(str(ranking_run / "best")).rank("lemon boat", texts)
    ours = pairtune.load(ranking_run).predict([("lemon boat", text) for text in texts])
    assert [each["corpus_id"] for each in ranked] == np.argsort(ours)[::-1].tolist()
    assert [each["score"] for each in ranked] == pytest.approx(sorted(ours)[::-1], abs=1e-5)


@pytest.mark.parametrize("packed", [True, False])
def test_a_bi_encoder_gives_sentence_transformers_vectors_and_encodes_texts_once(bi_run, packed):
    from sentence_transformers import SentenceTransformer

    from pairtune.data.read import read_pairs
    from pairtune.runs.checkpoint import Checkpoint

    texts = ["apple pear", "red " * 400, "train"]
    frame = pd.DataFrame([(a, b) for a in texts for b in texts], columns=["text_a", "text_b"])
    options = Scoring(packed=packed, device="cpu", long_text="truncate")
    predictor = Checkpoint.find(bi_run).predictor(options)
    runner, counts = predictor.scorer.backends[0], []
    encode = runner.network.encode
    runner.network.encode = lambda inputs: counts.append(inputs.shape.sequences) or encode(inputs)
    for _ in range(2):
        predictor.outputs(read_pairs(frame, pairtune.Config()))
    assert sum(counts) == 3
    theirs = SentenceTransformer(str(bi_run / "best")).encode(texts)
    np.testing.assert_allclose(list(runner._vectors.values()), theirs, atol=1e-4)


@pytest.mark.parametrize("family", ["roberta", "electra", "distilbert", "deberta-v3", *PADDED])
def test_each_family_trains_and_saves_what_it_scored(family, train, tmp_path):
    run = train(tmp_path / "run", model=save_random_model(tmp_path / "model", family), epochs=2)
    assert run["engine"]["model"] == ("padded" if family in PADDED else "packed")
    rows = made_up_rows(24, seed=2)
    logits = transformers_logits(run.output_dir, [row[:2] for row in rows])
    truth = torch.tensor([row[2] == "yes" for row in rows]).long()
    loss = torch.nn.functional.cross_entropy(logits, truth).item()
    assert run.test["loss"] == pytest.approx(loss, rel=1e-3, abs=1e-5)


def scripted_dev(monkeypatch, *scores):
    script = iter(scores)
    real = Trainer.score_dev
    monkeypatch.setattr(Trainer, "score_dev", lambda trainer: real(trainer) | next(script))


def test_ties_go_to_the_lower_loss_and_patience_stops_the_run(train, tmp_path, monkeypatch):
    pairs = [(0.7, 0.5), (0.7, 0.4), (0.7, 0.45), (0.6, 0.1), (1.0, 0.0)]
    scripted_dev(monkeypatch, *({"accuracy": a, "loss": loss} for a, loss in pairs))
    run = train(tmp_path, epochs=5, patience=2)
    assert (run.best_epoch, len(run.epochs)) == (2, 4)
    assert run.dev["auc"] == run.epochs[1]["dev"]["auc"]


def test_test_is_scored_with_the_best_epoch_by_the_chosen_metric(train, tmp_path, monkeypatch):
    scripted_dev(monkeypatch, {"mcc": 0.9}, {"mcc": 0.1}, {"mcc": 0.2})
    run = train(tmp_path, metric="mcc")
    assert run.best_epoch == 1
    assert run.dev["loss"] == pytest.approx(run.epochs[0]["dev"]["loss"])
    assert pairtune.evaluate(run)["test"]["loss"] == pytest.approx(run.test["loss"])


def test_dataframes_train_and_show_as_a_table(random_bert, tmp_path):
    frames = [pd.DataFrame(made_up_rows(n, seed=n), columns=["q1", "q2", "y"]) for n in (40, 9, 8)]
    run = pairtune.train(*frames, model=random_bert, epochs=1, output_dir=tmp_path)
    assert [split["rows"] for split in run["data"].values()] == [40, 9, 8]
    assert "<th>dev acc</th>" in run._repr_html_() and "dev acc" in str(run)


def test_without_dev_some_of_train_is_held_out_and_test_is_skipped(train, tmp_path):
    run = train(tmp_path / "run", data_dir=write_data(tmp_path / "data", sizes=[90]), epochs=1)
    kept, held = (run["data"][name]["rows"] for name in ("train", "dev"))
    assert kept + held == 90 and 4 < held < 15 and run.test is None


def test_an_unlabelled_test_split_gets_predictions(train, data, tmp_path):
    folder = shutil.copytree(data, tmp_path / "data")
    rows = made_up_rows(12, seed=5)
    pd.DataFrame(rows).iloc[:, :2].to_csv(
        folder / "test.csv", header=["text_a", "text_b"], index=False
    )
    run = train(tmp_path / "run", data_dir=folder, epochs=1)
    expected = pairtune.load(run).predict_proba([row[:2] for row in rows])[:, 1]
    with (run.output_dir / "test_predictions.csv").open(encoding="utf-8-sig") as file:
        written = list(csv.reader(file))[1:]
    assert [tuple(row[1:3]) for row in written] == [row[:2] for row in rows]
    assert [float(row[-1]) for row in written] == pytest.approx(expected, abs=1e-4)


def test_class_weights_reach_the_loss(train, tmp_path):
    """With texts that tell nothing, the best answer is each class's share of the weight."""
    rows = pd.DataFrame({"text_a": "plum", "text_b": "bus", "label": ["yes"] * 8 + ["no"] * 56})
    for weights, share in {"none": 1 / 8, "balanced": 1 / 2}.items():
        settings = {"class_weights": weights, "batch_size": 64, "epochs": 20, "dropout": 0}
        settings |= {"metric": "loss", "learning_rate": 0.01, "data_dir": None}
        dev = rows if weights == "none" else rows.iloc[:16]
        run = train(tmp_path / weights, train=rows, dev=dev, **settings)
        assert run.epochs[-1]["dev"]["loss"] == pytest.approx(
            -share * np.log(share) - (1 - share) * np.log(1 - share), abs=0.02
        )


def test_gradient_accumulation_is_a_larger_batch(train, tmp_path):
    with before_step(0, None) as steps:
        parts = train(tmp_path / "a", batch_size=8, gradient_accumulation=2, dropout=0, epochs=1)
    whole = train(tmp_path / "b", batch_size=16, dropout=0, epochs=1)
    assert [len(rows) for rows in steps] == [16] * 6
    assert parts.dev["loss"] == pytest.approx(whole.dev["loss"], rel=1e-3)


def test_frozen_layers_are_saved_unchanged(train, random_bert, tmp_path, capsys):
    from safetensors.torch import load_file

    run = train(tmp_path, freeze_layers=1, epochs=1)
    before, after = load_file(f"{random_bert}/model.safetensors"), weights_of(tmp_path)
    for name, tensor in before.items():
        assert torch.equal(after[f"bert.{name}"], tensor) == ("embed" in name or ".0." in name)
    assert f"{run['parameters']['trainable']:,} trainable" in capsys.readouterr().err
    assert run["parameters"]["trainable"] < run["parameters"]["total"] / 2


@pytest.mark.parametrize("names", [("TRAVEL", "Colour", "fruit"), ("a", "b", "c")])
def test_a_trained_head_is_kept_only_if_its_label_names_match(names, train, tmp_path, capsys):
    model = save_random_model(tmp_path / "model", head=True, id2label=dict(enumerate(names)))
    old = AutoModelForSequenceClassification.from_pretrained(model).classifier.weight
    data = write_data(tmp_path / "data", "three")
    train(tmp_path / "run", model=model, data_dir=data, epochs=1, learning_rate=1e-9)
    kept = torch.allclose(
        weights_of(tmp_path / "run")["classifier.weight"], old[[1, 2, 0]], atol=1e-6
    )
    assert kept == (names[0] == "TRAVEL")
    assert ("Keeping" if kept else "Replacing") in capsys.readouterr().err


def test_a_model_no_better_than_a_baseline_gets_a_warning(train, tmp_path, capsys):
    train(tmp_path, epochs=1, learning_rate=1e-9)
    assert "clearly worse than" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"max_length": 131}, "--max_length"),
        ({"freeze_layers": 3}, "has 2 layers"),
        ({"metric": "map"}, "--metric is 'map'"),
        ({"model": "./nowhere"}, "does not exist"),
        ({"epochs": 0}, "--epochs is 0"),
        ({"epoch": 1}, "Did you mean 'epochs'"),
        ({"device": "cuda:9"}, "no GPU 9"),
        ({"data_dir": "nowhere"}, "nowhere"),
        ({"search": 1, "layer_decay": 1}, "nothing to tune"),
    ],
)
def test_bad_settings_are_refused_and_leave_nothing(changes, words, train, tmp_path):
    with before_step(1, pytest.fail), pytest.raises(PairtuneError, match=words):
        train(tmp_path / "new" / "run", **changes)
    assert not list(tmp_path.iterdir())


def test_an_earlier_run_is_replaced_only_on_request_and_never_for_a_refused_one(train, tmp_path):
    train(tmp_path, epochs=1)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(PairtuneError, match="already holds a run"):
        train(tmp_path, epochs=2)
    with pytest.raises(PairtuneError, match="--max_length"):
        train(tmp_path, max_length=999, overwrite=True)
    with pytest.raises(PairtuneError, match="would delete"):
        train(tmp_path, model=str(tmp_path / "best"), overwrite=True)
    assert len(record_of(tmp_path)["epochs"]) == 1
    assert len(train(tmp_path, epochs=2, overwrite=True).epochs) == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_runs_without_a_folder_get_new_ones(train, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = [train(None, epochs=1).output_dir.name for _ in range(2)]
    assert folders == [data.name, f"{data.name}-2"]
    assert train(None, epochs=1, resume=True).output_dir.name == folders[1]


@pytest.mark.parametrize("lacking", ["head", "tokenizer"])
def test_a_folder_with_no_head_or_no_tokenizer_is_refused(lacking, trained_run, data, tmp_path):
    folder = TINY_BERT
    if lacking == "tokenizer":
        ignored = shutil.ignore_patterns("tokenizer*", "vocab*")
        folder = shutil.copytree(trained_run / "best", tmp_path / "model", ignore=ignored)
    with pytest.raises(PairtuneError, match=f"no (trained )?{lacking}"):
        pairtune.evaluate(folder, data)


def test_training_again_keeps_nothing_alive(train, tmp_path, monkeypatch):
    engines, real = [], engine.Engine.start
    monkeypatch.setattr(
        engine.Engine, "start", lambda e, *args: engines.append(weakref.ref(e)) or real(e, *args)
    )
    runs, tensors = [], []
    for number in range(3):
        runs.append(train(tmp_path / str(number), epochs=1))
        tensors.append(sum(issubclass(type(each), torch.Tensor) for each in gc.get_objects()))
    assert engines and not any(engine() for engine in engines)
    assert tensors[2] <= tensors[0]


def test_tensorboard_gets_the_curves(train, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train(tmp_path, report_to="tensorboard")
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    logged = [event.value for event in events.Scalars("dev/loss")]
    assert logged == pytest.approx([epoch["dev"]["loss"] for epoch in run.epochs])


def test_the_saved_config_names_the_labels_and_the_length(trained_run):
    config = json.loads((trained_run / "best" / "config.json").read_text())
    assert config["id2label"] == {"0": "no", "1": "yes"}
    length = AutoTokenizer.from_pretrained(trained_run / "best").model_max_length
    assert length == config["pairtune"]["max_length"] == 128


def test_folders_that_are_not_ours_are_never_emptied(train, tmp_path):
    (tmp_path / "seed-2024-results.csv").touch()
    (tmp_path / "state").mkdir()
    with pytest.raises(PairtuneError, match="not a pairtune run"):
        train(tmp_path, overwrite=True)
    (tmp_path / "state").rmdir()
    for _ in range(2):
        train(tmp_path, overwrite=True, epochs=1)
    assert (tmp_path / "seed-2024-results.csv").exists()


def test_a_guessed_folder_never_holds_a_run_on_other_data(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    one, other = (write_data(tmp_path / name / "data") for name in "ab")
    train(None, data_dir=one, epochs=1)
    assert train(None, data_dir=other, epochs=1, overwrite=True).output_dir.name == "data-2"
    shutil.rmtree("models/data")
    assert train(None, data_dir=other, epochs=1, resume=True).output_dir.name == "data-2"


def test_training_goes_on_from_an_earlier_run(train, tmp_path, capsys):
    first = train(tmp_path / "first")
    second = train(tmp_path / "second", model=first, learning_rate=1e-9, epochs=1)
    assert second.test["loss"] == pytest.approx(first.test["loss"], rel=1e-4)
    train(tmp_path / "bi", model=first, encoder="bi", epochs=1)
    assert "a bi-encoder always starts with a new one" in capsys.readouterr().err


def test_a_model_that_cannot_do_the_job_is_refused_before_anything_is_replaced(train, tmp_path):
    model = save_random_model(tmp_path / "t5", "t5", d_kv=8, d_ff=8, decoder_start_token_id=0)
    train(tmp_path / "run", epochs=1)
    with pytest.raises(PairtuneError, match="cannot be used for this"):
        train(tmp_path / "run", model=model, encoder="bi", overwrite=True)
    assert record_of(tmp_path / "run")["status"] == "complete"


def test_a_model_with_one_segment_type_is_saved_with_a_tokenizer_that_gives_none(train, tmp_path):
    model = save_random_model(tmp_path / "model", "roberta")
    tokenizer_for("bert").save_pretrained(model)
    run = train(tmp_path / "run", model=model, epochs=1)
    ours = pairtune.load(run, long_text="truncate").predict_proba(PAIRS)
    np.testing.assert_allclose(
        transformers_logits(run.output_dir, PAIRS).softmax(1), ours, atol=1e-5
    )


def test_loading_never_asks_the_hub_to_convert_weights(trained_run, monkeypatch):
    from transformers.utils import is_env_variable_true

    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    pairtune.load(trained_run, packed=False)
    assert is_env_variable_true("DISABLE_SAFETENSORS_CONVERSION")
