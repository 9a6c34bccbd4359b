"""After some errors CUDA refuses every call. The user is told what is saved, and what to do."""

import re
from pathlib import Path

import pytest
from runs import before_step
from shadow import H100, T4, lose_gpu, shadow_gpu
from tape import Tape
from tiny import made_up_rows

import pairtune
from pairtune.cli import main

pytestmark = pytest.mark.slow
pytest.importorskip("triton")

LOST = "The GPU failed (CUDA error: an illegal memory access was encountered)"


@pytest.fixture
def command(random_bert, data, tmp_path):
    """Its run has 12 steps, and saves a state after every fourth."""
    return [
        *("train", "--data_dir", str(data), "--model", str(random_bert)),
        *("--output_dir", str(tmp_path), "--epochs", "2", "--batch_size", "16"),
        *("--save_steps", "4"),
    ]


@pytest.mark.parametrize(("card", "flags"), [(H100, []), (T4, ["--no_graphs"])])
def test_the_message_names_the_state_that_resuming_takes(card, flags, command, tmp_path, capsys):
    with shadow_gpu(card), before_step(10, lose_gpu):
        assert main(command + flags) == 2
    message = capsys.readouterr().err
    assert LOST in message and f"--resume --output_dir {tmp_path}" in message
    state = Path(re.search(r"The last saved state is (\S+)\. ", message)[1])
    assert state.is_file() and state.name.startswith("step-000000008")
    with shadow_gpu(card):
        assert main([*command, "--resume", "--no_graphs", "--no_kernels"]) == 0
    assert "Resuming at step 8 of 12" in capsys.readouterr().err


def test_of_several_seeds_the_newest_is_named(command, capsys):
    with shadow_gpu(T4), before_step(12 + 6, lose_gpu):
        assert main([*command, "--seed", "1", "--seeds", "2"]) == 2
    assert "seed-2/state/step-000000004" in capsys.readouterr().err


@pytest.mark.parametrize("first", [0, 1], ids=["at start-up", "in the first step"])
def test_a_loss_during_a_capture_claims_no_save(first, command, monkeypatch, capsys):
    ended, end = [], Tape.capture_end

    def capture_end(tape):
        end(tape)
        ended.append(tape)
        if len(ended) > first:
            lose_gpu()
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(Tape, "capture_end", capture_end)
    with shadow_gpu(T4):
        assert main(command) == 2
    message = capsys.readouterr().err
    assert "can no longer" in message and "Saved at" not in message
    assert ("No state was saved yet." in message) == bool(first)


def test_another_error_stays_as_it_is(command):
    def fail():
        raise RuntimeError("a fault of ours")

    with shadow_gpu(T4), before_step(2, fail), pytest.raises(RuntimeError, match="of ours"):
        main(command)


def test_a_loss_in_scoring(command, tmp_path):
    assert main(command) == 0
    with shadow_gpu(T4):
        model = pairtune.load(tmp_path)
        lose_gpu()
        with pytest.raises(pairtune.PairtuneError, match=re.escape(LOST)):
            model.predict_proba([row[:2] for row in made_up_rows(4)])
