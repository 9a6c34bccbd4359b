import json
import re
import shutil
import subprocess
import sys
import zipfile
from importlib import util
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from nbclient import NotebookClient
from tiny import TINY_BERT, write_data

NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "colab.ipynb"
HOSTILE = "--pre $(touch x); 'a' {b}"


def filled(**form):
    """The notebook, with its form fields set as Colab would set them."""
    book = nbformat.read(NOTEBOOK, as_version=4)
    for name, value in form.items():
        field = re.compile(rf"^{name} = .*(?=  # @param)", re.M)
        (cell,) = (cell for cell in book.cells if field.search(cell.source))
        cell.source = cell.source.replace(field.search(cell.source)[0], f"{name} = {value!r}")
    return book


def run_here(cells, **form):
    names = {}
    for cell in filled(**form).cells:
        if cell.id in cells:
            exec(cell.source, names)
    return names


@pytest.fixture
def colab(tmp_path, monkeypatch):
    """A stand-in for google.colab, whose user uploads the files in `chosen`."""
    seen = SimpleNamespace(chosen=[], mounted=[], downloaded=[])

    def upload():
        for file in seen.chosen:
            Path(file.name).write_bytes(file.read_bytes())

    files = SimpleNamespace(upload=upload, download=seen.downloaded.append)
    module = SimpleNamespace(files=files, drive=SimpleNamespace(mount=seen.mounted.append))
    monkeypatch.setitem(sys.modules, "google.colab", module)
    monkeypatch.chdir(tmp_path)
    return seen


@pytest.mark.slow
@pytest.mark.downloads
def test_the_notebook_runs_in_a_kernel(tmp_path):
    book = filled(MODEL=TINY_BERT, EPOCHS=1)
    NotebookClient(book, timeout=600, resources={"metadata": {"path": str(tmp_path)}}).execute()
    shown = {cell.id: json.dumps(cell.get("outputs")) for cell in book.cells}
    assert "<table" in shown["train"] and "vanish" not in shown["train"]
    assert "Peak GPU memory" in shown["memory"] and "iB" in shown["memory"]
    assert "srcdoc" in shown["report"] and "probability_" in shown["try"]
    assert "model.safetensors" in zipfile.ZipFile(tmp_path / "first-run-model.zip").namelist()


@pytest.mark.slow
def test_an_upload_trains_with_a_warning_and_resumes(colab, tmp_path, random_bert, capsys):
    colab.chosen = list(write_data(tmp_path / "laptop").iterdir())
    form = {"DATA": "upload", "MODEL": random_bert, "EPOCHS": 1, "RUN_NAME": HOSTILE}
    first = run_here({"install", "data", "train", "memory", "download"}, **form)
    assert "will vanish with this VM" in capsys.readouterr().out and not colab.mounted
    assert [Path(each).name for each in colab.downloaded] == [f"{HOSTILE}-model.zip"]
    assert run_here({"install", "data", "train"}, **form)["run"].epochs == first["run"].epochs


@pytest.mark.slow
def test_drive_holds_the_data_and_the_run(colab, tmp_path, random_bert, capsys):
    write_data(tmp_path / "drive" / "MyDrive" / "pairs")
    form = {"DATA": "folder", "KEEP_ON_DRIVE": True, "MODEL": random_bert, "EPOCHS": 1}
    run_here({"install", "data", "train"}, **form)
    assert set(colab.mounted) == {str(tmp_path / "drive")}
    assert (tmp_path / "drive/MyDrive/pairtune-runs/first-run/best").is_dir()
    assert "vanish" not in capsys.readouterr().out


@pytest.mark.parametrize("source", ["", HOSTILE, "file:///srv/pairtune.git"])
def test_the_source_reaches_pip_as_one_argument(colab, tmp_path, monkeypatch, source):
    colab.chosen, commands, real = [tmp_path / HOSTILE], [], util.find_spec
    colab.chosen[0].write_text("a wheel")

    def pip(command, **options):
        assert not options.get("shell")
        commands.append(command)
        return SimpleNamespace(returncode=0)

    monkeypatch.setattr(subprocess, "run", pip)
    monkeypatch.setattr(util, "find_spec", lambda name: real(name) if commands else None)
    run_here({"install"}, PAIRTUNE_SOURCE=source)
    ((*_, dashes, given),) = commands
    assert dashes == "--"
    assert given == f"git+{source}" if "://" in source else Path(given).read_text() == "a wheel"
    run_here({"install"})
    assert len(commands) == 1


@pytest.mark.parametrize("given", ["folder", "upload", "git"])
def test_the_last_cell_checks_the_gpu_when_asked(colab, tmp_path, monkeypatch, capsys, given):
    project = tmp_path / "projects" / "pairtune"
    (project / "utils").mkdir(parents=True)
    (project / "utils" / "check_gpu.py").write_text("import sys; print(sys.argv[1:]); sys.exit(2)")
    colab.chosen = [Path(shutil.make_archive(tmp_path / "project", "zip", project.parent))]
    if given == "git":
        author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        for step in (["init"], ["add", "."], [*author, "commit", "-m", "Add a script"]):
            subprocess.run(["git", *step], cwd=project, check=True, capture_output=True)
    start = subprocess.Popen

    def all_but_pip(command, **options):
        return start([sys.executable, "-c", ""] if "pip" in command else command, **options)

    monkeypatch.setattr(subprocess, "Popen", all_but_pip)
    source = {"folder": str(project), "upload": "", "git": project.as_uri()}[given]
    run_here({"install", "check-gpu"}, PROJECT_SOURCE=source)
    assert "--random_weights" not in capsys.readouterr().out
    with pytest.raises(RuntimeError, match="status 2"):
        run_here({"install", "check-gpu"}, CHECK_GPU=True, PROJECT_SOURCE=source)
    assert "['--random_weights']" in capsys.readouterr().out
