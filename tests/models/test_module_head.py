"""Cross-encoders whose head is in sentence-transformers' modules.json."""

import json
import shutil

import numpy as np
import pytest
from tiny import made_up_rows, save_random_model, write_data

import pairtune
from pairtune import PairtuneError
from pairtune.models.model import Model

pytestmark = pytest.mark.slow
st = pytest.importorskip("sentence_transformers", minversion="5.4")

PAIRS = [row[:2] for row in made_up_rows(12, seed=3)]


def build(home, family="modernbert", pooling="cls", outputs=1, dense=(), last=(), **config):
    """Modules as the Ettin rerankers have them, with no weight at its initial value."""
    import torch
    from sentence_transformers.sentence_transformer import modules

    encoder = modules.Transformer(save_random_model(home / "encoder", family, **config))
    dense = {"bias": False, "activation_function": torch.nn.GELU()} | dict(dense)
    last = {"activation_function": torch.nn.Identity(), "module_output_name": "scores"} | dict(last)
    head = [
        modules.Dense(32, 32, **dense),
        modules.LayerNorm(32),
        modules.Dense(32, outputs, **last),
    ]
    with torch.no_grad():
        for parameter in torch.nn.ModuleList(head).parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    stack = [encoder, modules.Pooling(32, pooling), *head]
    st.CrossEncoder(modules=stack, device="cpu").save(str(home / "model"), create_model_card=False)
    return home / "model"


def their_logits(folder):
    import torch

    model = st.CrossEncoder(str(folder), device="cpu", activation_fn=torch.nn.Identity())
    return model.predict(PAIRS).reshape(len(PAIRS), -1)


def our_logits(folder, **settings):
    from pairtune.data.pairs import Pairs

    first, second = map(list, zip(*PAIRS, strict=True))
    return pairtune.load(folder, device="cpu", **settings).outputs(Pairs.of(first, second))


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    return build(tmp_path_factory.mktemp("reranker"))


@pytest.mark.parametrize("packed", [True, False])
def test_scores_are_those_of_cross_encoder(reranker, packed):
    expected = their_logits(reranker)
    assert expected.std() > 0.01
    assert our_logits(reranker, packed=packed) == pytest.approx(expected, abs=1e-4)
    scores = st.CrossEncoder(str(reranker), device="cpu").predict(PAIRS)
    assert pairtune.load(reranker).predict(PAIRS) == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"pooling": "mean", "outputs": 3, "norm_bias": True},
        {"dense": {"bias": True, "activation_function": None}, "last": {"bias": False}},
    ],
)
def test_other_forms_of_that_head(tmp_path, changes):
    folder = build(tmp_path, **changes)
    assert our_logits(folder) == pytest.approx(their_logits(folder), abs=1e-4)


def test_training_starts_from_the_head_and_saves_what_cross_encoder_opens(reranker, tmp_path):
    data = write_data(tmp_path / "data", "ranking")
    settings = {"model": str(reranker), "task": "ranking", "epochs": 1, "device": "cpu"}
    run = pairtune.train(data, output_dir=tmp_path / "run", learning_rate=1e-9, **settings)
    assert our_logits(run) == pytest.approx(their_logits(reranker), abs=1e-3)
    assert their_logits(run.output_dir / "best") == pytest.approx(our_logits(run), abs=1e-4)


def test_other_labels_get_a_new_last_layer_only(reranker):
    model = Model(reranker)
    model.set_head(model.spec.but(task="classification", labels=("a", "b", "c")))
    assert model.new_weights == {"classifier.weight", "classifier.bias"}
    assert np.array_equal(
        model.module.head.norm.weight.data, Model(reranker).module.head.norm.weight.data
    )


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("file", "changes", "why"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "max"}, "pools by max"),
        ("2_Dense/config.json", {"use_residual": True}, "residual"),
        ("2_Dense/config.json", {"activation_function": "their.own.GELU"}, "activation"),
        ("4_Dense/config.json", {"activation_function": "torch.nn.Tanh"}, "activation"),
        ("config.json", {"norm_eps": 1e-3}, "epsilon"),
        ("sentence_bert_config.json", {"do_lower_case": True}, "do_lower_case"),
        (
            "config_sentence_transformers.json",
            {"prompts": {"q": "query: "}, "default_prompt_name": "q"},
            "default prompt",
        ),
    ],
)
def test_what_would_score_otherwise_is_refused(reranker, tmp_path, file, changes, why):
    folder = shutil.copytree(reranker, tmp_path / "model")
    edit(folder / file, **changes)
    with pytest.raises(PairtuneError, match=f"cannot reproduce.*{why}"):
        pairtune.load(folder)


def test_another_encoder_is_refused_in_training_too(tmp_path, train):
    with pytest.raises(PairtuneError, match="LayerNorm, Dense on a bert model"):
        train(tmp_path / "run", model=str(build(tmp_path, "bert")))


def test_a_lost_part_of_the_head_is_named(reranker, tmp_path):
    folder = shutil.copytree(reranker, tmp_path / "model")
    (folder / "3_LayerNorm/model.safetensors").unlink()
    with pytest.raises(PairtuneError, match=r"lacks 3_LayerNorm/model\.safetensors"):
        pairtune.load(folder)


def test_an_ordinary_cross_encoder_and_an_embedder_open_as_ever(tmp_path, random_bert):
    classifier = save_random_model(tmp_path / "classifier", head=True, num_labels=1)
    st.CrossEncoder(classifier).save(str(tmp_path / "saved"), create_model_card=False)
    assert our_logits(tmp_path / "saved") == pytest.approx(their_logits(classifier), abs=1e-4)
    st.SentenceTransformer(random_bert).save(str(tmp_path / "embedder"), create_model_card=False)
    assert Model(tmp_path / "embedder").config.architectures == ["BertModel"]
