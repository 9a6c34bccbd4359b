import pytest
import torch
from safetensors.torch import load_file

from pairtune.models import weights
from pairtune.runs import writer
from pairtune.runs.writer import BackgroundWriter, whole_states

FACTS = {"history": {"step": 3, "epochs": []}, "note": "é"}


@pytest.mark.parametrize("gpu", [False, True], ids=["cpu", "gpu"])
@pytest.mark.parametrize("free", [2**40, 1000], ids=["roomy", "short"])
def test_a_state_is_saved_as_it_was_and_copied_only_if_there_is_room(
    free, gpu, tmp_path, monkeypatch
):
    flat = torch.randn(1000)
    state = {"z": flat[:600].view(20, 30), "a": flat[640:], "scale": torch.tensor(2.0)}
    expected, written = {name: tensor.clone() for name, tensor in state.items()}, []

    def write(path, tensors, facts):
        written.append(tensors)
        weights.write_weights(path, tensors, facts)

    monkeypatch.setattr(writer, "write_weights", write)
    monkeypatch.setattr(writer, "ram", lambda: (0, free))
    with monkeypatch.context() as patch, BackgroundWriter(tmp_path, None) as store:
        patch.setattr(torch.Tensor, "is_cpu", not gpu)
        patch.setattr(weights, "_PIECE", 256)
        store.save_state(state, FACTS)
        flat.zero_()
        store.wait()

    assert (written[0]["a"].data_ptr() == state["a"].data_ptr()) == (free == 1000)
    ((tensors, facts),) = whole_states(tmp_path)
    assert facts["note"] == "é"
    torch.testing.assert_close(tensors, expected, atol=0, rtol=0)
    torch.testing.assert_close(load_file(*(tmp_path / "state").iterdir()), expected, atol=0, rtol=0)
