"""The shadow GPU must fail where CUDA would, or the tests under it prove nothing."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from shadow import H100, T4, shadow_gpu

import pairtune
from pairtune.models.network import Inputs
from pairtune.tasks import Classification


def test_tensors_and_their_gradients_know_their_device():
    with shadow_gpu(T4, gpus=2):
        weight = torch.ones(3, requires_grad=True)
        there = weight.to("cuda:1") * torch.arange(3.0, device="cuda:1") + torch.tensor(1.0)
        there.sum().backward()
        assert there.device == there[1:].half().device == torch.device("cuda", 1)
        assert torch.tensor([1], device="cuda").device == torch.device("cuda", 0)
        assert weight.grad.is_cpu and weight.grad.tolist() == [0, 1, 2]
        assert there.detach().cpu().numpy().tolist() == [1, 2, 3]
    assert there.is_cpu and not torch.cuda.is_available()


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda x: x.numpy(), "to numpy"),
        (lambda x: np.asarray(x), "to numpy"),
        (lambda x: x + torch.ones(2, 2), "same device"),
        (lambda x: x + torch.from_numpy(np.ones(2)), "same device"),
        (lambda x: x @ x.to("cuda:1"), "same device"),
        (lambda x: torch.zeros(()).add_(x.sum()), "same device"),
        (lambda x: torch.ones(2)[x[0].long()], "same device"),
        (lambda x: x.bfloat16() @ x.bfloat16(), "emulate"),
    ],
)
def test_what_cuda_refuses_is_refused_in_any_thread(mistake, said):
    with shadow_gpu(T4, gpus=2), ThreadPoolExecutor(1) as pool:
        x = torch.ones(2, 2, device="cuda")
        with pytest.raises((RuntimeError, TypeError), match=said):
            mistake(x)
        with pytest.raises((RuntimeError, TypeError), match=said):
            pool.submit(mistake, x).result()


@pytest.mark.parametrize(
    "waits",
    [
        lambda x: x.cpu(),
        lambda x: x.tolist(),
        lambda x: x.sum().item(),
        lambda x: torch.tensor([1.0], device=x.device),
        lambda x: x.copy_(torch.from_numpy(np.ones(2))),
        lambda _: torch.cuda.synchronize(),
    ],
)
def test_a_capture_cannot_reach_the_host(waits):
    with shadow_gpu(H100):
        x, graph = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
        graph.capture_begin()
        try:
            with pytest.raises(RuntimeError, match="capturing"):
                waits(x)
        finally:
            graph.capture_end()


@pytest.mark.slow
def test_a_planted_numpy_fails_a_run(card, random_bert, data, tmp_path, monkeypatch):
    real = Classification.loss

    def loss(task, outputs, targets):
        assert targets.numpy().max() < 2
        return real(task, outputs, targets)

    monkeypatch.setattr(Classification, "loss", loss)
    settings = {"model": random_bert, "epochs": 1}
    pairtune.train(data, output_dir=tmp_path / "cpu", device="cpu", **settings)
    with pytest.raises(TypeError, match="to numpy"):
        pairtune.train(data, output_dir=tmp_path / "gpu", **settings)


@pytest.mark.slow
def test_a_tensor_left_on_the_host_fails_a_run(card, random_bert, data, tmp_path, monkeypatch):
    real = Inputs.grid

    def grid(inputs):
        tokens, is_real = real(inputs)
        return tokens + torch.zeros(inputs.shape.longest, dtype=torch.int64), is_real

    monkeypatch.setattr(Inputs, "grid", grid)
    settings = {"model": random_bert, "epochs": 1, "encoder": "bi"}
    pairtune.train(data, output_dir=tmp_path / "cpu", device="cpu", **settings)
    with pytest.raises(RuntimeError, match="same device"):
        pairtune.train(data, output_dir=tmp_path / "gpu", **settings)
