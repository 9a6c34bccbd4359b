import numpy as np
import pandas as pd
import pytest
from tiny import TINY_BERT, made_up_rows, made_up_sentences, write_conll, write_data

import pairtune
from pairtune import PairtuneError
from pairtune.cli import main
from pairtune.data.tokens.tokenizer import load_tokenizer


@pytest.mark.downloads
def test_the_files_hold_what_the_tokenizer_gives(data, tmp_path):
    assert (
        main(
            [
                "encode",
                "--data_dir",
                str(data),
                "--output",
                str(tmp_path),
                "--model",
                TINY_BERT,
                "--max_length",
                "11",
            ]
        )
        == 0
    )
    first, second, labels = map(list, zip(*made_up_rows(24, seed=1), strict=True))
    dev = pd.read_parquet(tmp_path / "dev.parquet")
    for name, rows in load_tokenizer(TINY_BERT)(
        first, second, truncation=True, max_length=11
    ).items():
        assert [cell.tolist() for cell in dev[name]] == rows
    loaded = pytest.importorskip("datasets").Dataset.from_parquet(
        str(tmp_path / "dev.parquet"), cache_dir=tmp_path / "cache"
    )
    assert loaded.features["label"].int2str(list(loaded["label"])) == labels


@pytest.mark.downloads
def test_a_torch_loop_takes_it(tmp_path):
    import torch

    data = write_data(tmp_path / "data", "regression")
    (data / "test.csv").write_text("text_a,text_b\nred,blue\n")
    encoded = pairtune.encode(data, tmp_path / "out", model=TINY_BERT)
    train = encoded.to_torch("train")
    batch = next(iter(torch.utils.data.DataLoader(train, 96, collate_fn=train.collate)))
    assert batch["label"].tolist() == pytest.approx(
        [row[2] for row in made_up_rows(96, "regression")]
    )
    assert torch.equal(batch["attention_mask"], (batch["input_ids"] != 0).long())
    assert [list(row) for row in encoded.to_torch("test")] == [
        ["input_ids", "attention_mask", "token_type_ids"]
    ]
    with pytest.raises(PairtuneError, match="only train, dev, test"):
        encoded.to_torch("valid")


@pytest.mark.downloads
def test_tags_lie_on_first_pieces(tmp_path):
    encoded = pairtune.encode(write_conll(tmp_path / "data"), tmp_path / "out", model=TINY_BERT)
    rows = [row["label"].tolist() for row in encoded.to_torch("train")]
    assert {row[0] for row in rows} == {row[-1] for row in rows} == {-100}
    tags = [[encoded.labels[at] for at in row if at >= 0] for row in rows]
    assert tags == [tags for _, tags in made_up_sentences(96)]


@pytest.mark.downloads
def test_only_an_earlier_encoding_is_ever_replaced(data, tmp_path):
    with pytest.raises(PairtuneError, match="not an earlier encoding"):
        pairtune.encode(data, data, model=TINY_BERT, overwrite=True)
    pairtune.encode(data, tmp_path, model=TINY_BERT)
    with pytest.raises(PairtuneError, match="--overwrite"):
        pairtune.encode(data, tmp_path, model=TINY_BERT)
    (tmp_path / "mine.parquet").write_text("kept")
    pairtune.encode(
        {name: data / f"{name}.csv" for name in ("train", "dev")},
        tmp_path,
        model=TINY_BERT,
        overwrite=True,
    )
    assert {file.stem for file in tmp_path.glob("*.parquet")} == {"train", "dev", "mine"}


def test_keras_fits_it(data, random_bert, tmp_path):
    """TensorFlow is no dependency, so `.ci/run` gives this an environment of its own."""
    keras = pytest.importorskip("tensorflow").keras
    encoded = pairtune.encode(data, tmp_path, model=random_bert)
    features, label = next(iter(encoded.to_tf("train")))
    assert (
        features["input_ids"].numpy().tolist() == encoded.to_torch("train")[0]["input_ids"].tolist()
    )
    assert encoded.labels[int(label)] == "yes"
    keras.utils.set_random_seed(0)
    inputs = {name: keras.Input([None], dtype="int32", name=name) for name in features}
    words = keras.layers.Embedding(50, 8)(inputs["input_ids"] * inputs["token_type_ids"])
    model = keras.Model(inputs, keras.layers.Dense(2)(keras.layers.GlobalMaxPooling1D()(words)))
    model.compile(keras.optimizers.Adam(0.05), keras.losses.SparseCategoricalCrossentropy(True))
    model.fit(encoded.to_tf("train", 16), epochs=10, verbose=0)
    guesses = model.predict(encoded.to_tf("test", 16), verbose=0).argmax(axis=1)
    assert np.array(encoded.labels)[guesses].tolist() == [
        row[2] for row in made_up_rows(24, seed=2)
    ]
