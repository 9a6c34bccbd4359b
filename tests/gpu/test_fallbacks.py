"""No fast path may cost a run: after any fault in one, it goes on the plainer way and says so."""

import pytest
import shadow_kernels
import torch
from shadow import H100, T4, shadow_gpu
from tape import SpoiledDevice, Tape
from tiny import made_up_rows, write_data

import pairtune

pytestmark = pytest.mark.slow
pytest.importorskip("triton")

SETTINGS = {"epochs": 2, "batch_size": 16, "learning_rate": 3e-3, "dropout": 0.0}
ERRORS = {
    "exception": lambda: RuntimeError("CUDA error: invalid argument"),
    "foreign exception": lambda: OSError("no C compiler"),
    "out of memory": lambda: torch.OutOfMemoryError("CUDA out of memory."),
}
FAULTS = ["exception", "out of memory", "wrong value"]
# Each kernel's result, and what a run does without it.
KERNELS = {
    "add_norm": ("out", "the fused kernels"),
    "add_norm_backward": ("grad_x", "the fused kernels"),
    "gelu_backward": ("grad", "the fused kernels"),
    "join_three": ("out", "the fused kernels"),
    "adamw": ("master", "the fused optimizer"),
}


@pytest.fixture(scope="module")
def varied_data(tmp_path_factory):
    """Its batches come in several shapes."""
    return write_data(tmp_path_factory.mktemp("varied"), sizes=(64, 24, 24), most_words=12)


@pytest.fixture(scope="module")
def losses(random_bert, varied_data, tmp_path_factory):
    """losses(**changes): of a run on whichever device there is."""

    def train(**changes):
        folder = tmp_path_factory.mktemp("run")
        run = pairtune.train(
            varied_data, model=random_bert, output_dir=folder, **SETTINGS | changes
        )
        return [epoch["train_loss"] for epoch in run.epochs] + [run.test["loss"]]

    return train


@pytest.fixture(scope="module")
def unharmed(losses):
    return losses(device="cpu", precision="fp32")


@pytest.fixture
def assert_survives(losses, unharmed, capsys):
    def check(lost):
        capsys.readouterr()
        assert losses() == pytest.approx(unharmed, rel=0.005)
        (note,) = (line for line in capsys.readouterr().err.splitlines() if "oing on" in line)
        assert note.startswith(f"Going on without {lost}: ")

    return check


def break_kernel(patch, name, fault, when=lambda arguments: True):
    from pairtune.models.packed import kernels

    kernel = getattr(kernels, name)
    twin = kernel.twin

    def broken(**arguments):
        is_due = when(arguments)
        if is_due and fault in ERRORS:
            raise ERRORS[fault]()
        twin(**arguments)
        if is_due:
            arguments[KERNELS[name][0]].mul_(0.7)

    patch.setattr(kernel, "twin", broken)


@pytest.mark.parametrize(
    ("name", "fault"),
    [(name, "wrong value") for name in KERNELS]
    + [(name, fault) for name in ("add_norm", "adamw") for fault in ERRORS],
)
def test_a_kernel_that_fails_as_it_compiles(name, fault, assert_survives, monkeypatch):
    with shadow_gpu(H100):
        break_kernel(monkeypatch, name, fault)
        assert_survives(KERNELS[name][1])


@pytest.mark.parametrize("name", ["add_norm", "add_norm_backward"])
def test_a_kernel_that_is_wrong_only_with_dropout(name, assert_survives, monkeypatch):
    with shadow_gpu(H100):
        break_kernel(monkeypatch, name, "wrong value", lambda given: given["mask"] is not None)
        assert_survives("the fused kernels")


@pytest.mark.parametrize("fault", ["exception", "out of memory"])
@pytest.mark.parametrize("name", ["add_norm", "gelu_backward"])
def test_a_kernel_that_fails_on_its_first_real_batch(name, fault, assert_survives, monkeypatch):
    with shadow_gpu(H100):
        break_kernel(monkeypatch, name, fault, lambda given: len(given["x"]) > 128)
        assert_survives("the fused kernels")


@pytest.mark.parametrize(
    ("fault", "fewest_tokens"), [*((fault, 0) for fault in FAULTS), ("exception", 129)]
)
def test_flash_attention_that_fails(fault, fewest_tokens, assert_survives, monkeypatch):
    real = shadow_kernels.flash_forward

    def broken(q, *rest):
        out, *others = real(q, *rest)
        if len(q) < fewest_tokens:
            return out, *others
        if fault in ERRORS:
            raise ERRORS[fault]()
        return out * 0.5, *others

    monkeypatch.setattr(shadow_kernels, "flash_forward", broken)
    with shadow_gpu(H100):
        assert_survives("flash attention")


def break_graphs(patch, method, fault, first):
    """Spoil a method of every graph from the `first` on. The update's is number 0."""
    graphs, begin, real = [], Tape.capture_begin, getattr(Tape, method)

    def capture_begin(tape, *args, **kwargs):
        graphs.append(tape)
        begin(tape, *args, **kwargs)

    def broken(tape):
        is_due = graphs.index(tape) >= first
        if is_due and fault in ERRORS and method == "replay":
            raise ERRORS[fault]()
        real(tape)
        if is_due and fault in ERRORS:
            raise ERRORS[fault]()
        if is_due and method == "capture_end":  # The later kernels were not recorded.
            del tape.calls[len(tape.calls) // 2 :]
        elif is_due:
            for call, args, *_ in tape.calls:
                if call.overloadpacket is torch.ops.aten._foreach_add_:
                    torch._foreach_mul_(args[0], 2)
                elif call.overloadpacket is torch.ops.aten.add_:
                    args[0].mul_(2)

    patch.setattr(Tape, "capture_begin", capture_begin)
    patch.setattr(Tape, method, broken)
    # A capture that cannot end makes the engine mend the generator, as a CPU's cannot be.
    patch.setattr("pairtune.training.graphs.generator_of", lambda _: SpoiledDevice(for_good=False))


@pytest.mark.parametrize(
    ("first", "card"),
    [(0, T4), (1, H100), (2, T4)],
    ids=["the update", "the first shape", "a later shape"],
)
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("method", ["capture_end", "replay"])
def test_a_graph_that_fails(method, fault, first, card, assert_survives, monkeypatch):
    break_graphs(monkeypatch, method, fault, first)
    with shadow_gpu(card):
        assert_survives("CUDA graphs")


@pytest.mark.parametrize("fault", ERRORS)
def test_work_that_fails_only_while_it_is_captured(fault, assert_survives, monkeypatch):
    def when(_):
        return torch.cuda.is_current_stream_capturing()

    with shadow_gpu(H100):
        break_kernel(monkeypatch, "join_three", fault, when)
        assert_survives("CUDA graphs")


@pytest.mark.parametrize("replays", [12, 13], ids=["one kind of graph", "the other"])
def test_a_replay_that_fails_late_in_the_run(replays, assert_survives, monkeypatch):
    real = Tape.replay

    def replay(tape):
        if Tape.replays >= replays:
            raise ERRORS["exception"]()
        real(tape)

    monkeypatch.setattr(Tape, "replay", replay)
    with shadow_gpu(T4):
        assert_survives("CUDA graphs")


def test_a_spoiled_capture(assert_survives, monkeypatch):
    device = Tape.spoil(monkeypatch, for_good=False)
    with shadow_gpu(T4):
        assert_survives("CUDA graphs")
    assert device.failures == 1 and not device.generator and not device.allocator


def test_a_kernel_that_fails_in_scoring(random_bert, varied_data, tmp_path, monkeypatch, capsys):
    run = pairtune.train(varied_data, model=random_bert, output_dir=tmp_path, **SETTINGS)
    pairs = [row[:2] for row in made_up_rows(20)]
    expected = pairtune.load(run.output_dir).predict_proba(pairs)
    with shadow_gpu(H100):
        model = pairtune.load(run.output_dir)
        break_kernel(monkeypatch, "add_norm", "exception")
        for _ in range(2):
            assert model.predict_proba(pairs) == pytest.approx(expected, abs=0.01)
    assert capsys.readouterr().err.count("Going on without the fused kernels") == 1
