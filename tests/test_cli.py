import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import pytest
from runs import record_of
from tiny import write_data

import pairtune
from pairtune.cli import COMMANDS, main
from pairtune.utils.result import Summary

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
NO_SETTINGS = ("json", "config", "help_all")


def python(*args, **options):
    return subprocess.run(
        [sys.executable, *map(str, args)], capture_output=True, text=True, **options
    )


def test_train_py_layers_its_settings_and_evaluate_py_repeats_the_score(random_bert, tmp_path):
    data = write_data(tmp_path / "data")
    shutil.copy(ROOT / "train.py", tmp_path)
    (tmp_path / "config.py").write_text(
        "from pairtune import Config\n"
        f"config = Config(model={random_bert!r}, seed=1, epochs=5, batch_size=4)"
    )
    (tmp_path / "mine.toml").write_text("epochs = 4\nbatch-size = 24")
    flags = ["--data-dir", data, "--config", "mine.toml", "--epochs", "2"]
    trained = python("train.py", *flags, cwd=tmp_path)
    assert trained.returncode == 0, trained.stderr
    record = record_of(tmp_path / "models" / "data")
    assert [record["config"][name] for name in ("seed", "batch_size", "epochs")] == [1, 24, 2]
    header, first, second = trained.stdout.splitlines()[:3]
    assert all(word in header for word in ("train acc", "dev F1", "elapsed", "pairs/s", "RAM free"))
    assert (first.split()[0], second.split()[0]) == ("1", "2")
    assert "\r" not in trained.stderr

    flags = ["--checkpoint", tmp_path / "models" / "data", "--data_dir", data, "--json"]
    scores = json.loads(python(ROOT / "evaluate.py", *flags).stdout)
    assert scores["test"]["accuracy"] == record["test"]["accuracy"]
    assert scores["test"]["loss"] == pytest.approx(record["test"]["loss"], abs=1e-6)


def test_train_prints_nothing_but_json_on_request(random_bert, tmp_path, capsys):
    flags = [f"--data_dir={write_data(tmp_path)}", f"--model={random_bert}", "--epochs=1"]
    assert main(["train", *flags, f"--output_dir={tmp_path / 'run'}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["best_epoch"] == 1


def test_help_and_reading_never_import_torch():
    script = (
        "import sys, pairtune.cli\n"
        "for name in pairtune.cli.COMMANDS:\n"
        "    pairtune.cli.main([name, '--help'])\n"
        "assert pairtune.cli.main(['check', 'data/sample']) == 0\n"
        "assert not {'torch', 'transformers'} & sys.modules.keys()"
    )
    done = python("-c", script, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert "--learning_rate" in done.stdout


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["train", "--epochs", "0"], "--epochs is 0"),
        (["train", "--epochs", "many"], "--epochs"),
        (["train", "--learning_rate", "nan"], "--learning_rate"),
        (["train", "--device", "gpu"], "cuda"),
        (["train", "--epoks", "1"], "--epoks"),
        (["train", "--config", "nowhere.toml"], "nowhere.toml"),
        (["train", "--config", "bad.toml"], "bad.toml: There is no setting 'epoch'"),
        (["train", "--config", "broken.toml"], "line 2"),
        (["evaluate"], "--checkpoint"),
        (["train", "--epochs"], "--epochs"),
        (["train", "my_data"], "'my_data' follows no flag"),
        (["serve", "--checkpoint", "run", "--corpus", "docs.csv"], "serve has no flag --corpus"),
        (["teach"], "no command 'teach'"),
    ],
)
def test_mistakes_exit_with_status_2(args, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("bad.toml").write_text("epoch = 3")
    Path("broken.toml").write_text("epochs = 3\nmodel = bert\n")
    assert main(args) == 2
    assert words in capsys.readouterr().err


def test_the_promised_names_are_public():
    assert all(callable(getattr(pairtune, name)) for name in pairtune.__all__)


def test_a_wheel_trains_on_the_sample_outside_the_checkout(random_bert, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    ignored = shutil.ignore_patterns("__pycache__")
    for name in ("pairtune", "data"):
        shutil.copytree(ROOT / name, source / name, ignore=ignored)
    for name in [
        "pyproject.toml",
        "setup.py",
        "MANIFEST.in",
        "requirements.txt",
        "README.md",
        "LICENSE",
    ]:
        shutil.copy(ROOT / name, source)
    built = python("-m", "build", "--no-isolation", "--outdir", tmp_path, source)
    assert built.returncode == 0, built.stderr
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site, "zip")
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"pairtune"}
    flags = ["--model", random_bert, "--epochs", "1", "--json"]
    done = python(
        "-m", "pairtune", "train", *flags, cwd=site, env=os.environ | {"PYTHONPATH": site}
    )
    assert done.returncode == 0, done.stderr
    assert str(site) in json.loads(done.stdout)["data"]["train"]["source"]
    assert (site / "models" / "sample" / "report.html").is_file()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_is_short_and_opens_with_an_example_that_parses(command, monkeypatch, capsys):
    def flags_in(asked):
        assert main([command, asked]) == 0
        text = capsys.readouterr().out
        return text, re.findall(r"(?m)^  --(\w+)", text)

    (text, few), (_, every) = flags_in("--help"), flags_in("--help_all")
    assert len(few) <= 25 and "{None}" not in text
    module = import_module(f"pairtune.commands.{command}")
    names = {each.name for each in fields(module.Settings)} - {module.USAGE.positional}
    assert sorted(names) == sorted(name for name in every if name not in NO_SETTINGS)
    monkeypatch.setattr(pairtune, command, lambda *_, **__: Summary({}, ""), raising=False)
    assert main(text.splitlines()[0].removeprefix("Example: pairtune ").split()) == 0


def test_values_arrive_as_they_were_typed(monkeypatch):
    given = {}
    monkeypatch.setattr(
        pairtune, "train", lambda **values: given.update(values) or Summary({}, ""), raising=False
    )
    flags = ["--positive_label", "-LRB-", "--no-packed", "--learning-rate=1e-4", "--sheet", "007"]
    assert main(["train", *flags, "--epochs", "None"], pairtune.Config(epochs=9, seed=1)) == 0
    wanted = {"positive_label": "-LRB-", "packed": False, "learning_rate": 1e-4, "sheet": "007"}
    assert given.items() >= (wanted | {"epochs": None, "seed": 1}).items()


def test_a_function_refuses_a_setting_that_it_has_no_use_for():
    with pytest.raises(pairtune.PairtuneError, match="no setting 'grades'"):
        pairtune.match(table_a="a.csv", table_b="b.csv", grades="no,yes")


def test_suspects_takes_the_settings_file_of_a_training_run(tmp_path, monkeypatch):
    given = {}
    monkeypatch.setattr(
        pairtune, "suspects", lambda **values: given.update(values) or Summary({}, ""), False
    )
    (tmp_path / "run.toml").write_text("epochs = 2\nmin_recall = 0.9\nseeds = 3")
    assert main(["suspects", "--config", str(tmp_path / "run.toml")]) == 0
    assert given["epochs"] == 2 and not {"min_recall", "seeds"} & given.keys()
