"""One of the other libraries in suite.py, in a process of its own. It prints its scores as JSON.

Each trains as its documentation shows, until its recipe ends or the minutes have passed. It then
scores dev and test, which is not counted against it.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

BEGAN = time.monotonic()
MAX_LENGTH = 128

Predict = Callable[[pd.DataFrame], np.ndarray]
"""Rows in, class numbers out."""


@dataclass(frozen=True)
class Entry:
    """What a library is given. The frames have text_a, text_b and a class number as label."""

    train: pd.DataFrame
    dev: pd.DataFrame
    minutes: float
    seed: int
    scratch: str

    @property
    def classes(self) -> int:
        return self.train.label.nunique()

    def arguments(self, batch_size: int) -> dict[str, Any]:
        """The usual recipe, in the precision that pairtune would use here."""
        from pairtune.config import Running
        from pairtune.models.devices import choose_hardware

        hardware = choose_hardware(Running())
        return {
            "output_dir": self.scratch,
            "per_device_train_batch_size": batch_size,
            "num_train_epochs": 3,
            "learning_rate": 2e-5,
            "weight_decay": 0.01,
            "bf16": hardware.precision == "bf16",
            "fp16": hardware.precision == "fp16",
            "use_cpu": not hardware.cuda,
            "seed": self.seed,
            "save_strategy": "no",
            "report_to": [],
        }

    def alarm(self) -> Any:
        """A Trainer callback that ends training when the minutes have passed."""
        from transformers import TrainerCallback

        deadline = BEGAN + 60 * self.minutes

        class Alarm(TrainerCallback):
            def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
                control.should_training_stop |= time.monotonic() > deadline

        return Alarm()


def trainer(entry: Entry) -> Predict:
    """Hugging Face's Trainer with BERT-base, and dynamic padding."""
    import transformers

    name = "google-bert/bert-base-uncased"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=entry.classes, use_kernels=False
    )

    def encoded(rows: pd.DataFrame) -> list[dict[str, Any]]:
        return [
            {**tokenizer(a, b, truncation=True, max_length=MAX_LENGTH), "labels": label}
            for a, b, label in rows.itertuples(index=False)
        ]

    runner = transformers.Trainer(
        model,
        transformers.TrainingArguments(**entry.arguments(batch_size=16)),
        train_dataset=encoded(entry.train),
        processing_class=tokenizer,
        callbacks=[entry.alarm()],
    )
    runner.train()
    return lambda rows: runner.predict(encoded(rows)).predictions.argmax(1)


def cross_encoder(entry: Entry) -> Predict:
    """sentence-transformers' CrossEncoderTrainer, from pairtune's own default base model."""
    from datasets import Dataset
    from sentence_transformers import cross_encoder as library

    model = library.CrossEncoder(
        "cross-encoder/nli-deberta-v3-xsmall",
        num_labels=entry.classes,
        max_length=MAX_LENGTH,
        model_kwargs={"ignore_mismatched_sizes": True, "use_kernels": False},
    )
    library.CrossEncoderTrainer(
        model,
        library.CrossEncoderTrainingArguments(**entry.arguments(batch_size=16), warmup_steps=0.1),
        Dataset.from_pandas(entry.train),
        callbacks=[entry.alarm()],
    ).train()
    return lambda rows: model.predict(list(zip(rows.text_a, rows.text_b, strict=True))).argmax(1)


def setfit(entry: Entry) -> Predict:
    """SetFit with a small sentence encoder. It takes one text, so the two are joined."""
    import setfit as library
    from datasets import Dataset

    def joined(rows: pd.DataFrame) -> list[str]:
        return list(rows.text_a + " [SEP] " + rows.text_b)

    model = library.SetFitModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    # Its default of every pair of rows would take days. One round of pairs is about what fits.
    arguments = library.TrainingArguments(
        entry.scratch, num_iterations=2, seed=entry.seed, save_strategy="no", report_to="none"
    )
    rows = Dataset.from_dict({"text": joined(entry.train), "label": list(entry.train.label)})
    library.Trainer(model, arguments, rows, callbacks=[entry.alarm()]).train()
    return lambda rows: np.asarray(model.predict(joined(rows)))


def tfidf(entry: Entry) -> Predict:
    """Logistic regression on both texts' TF-IDF vectors, their gap and product. Dev chooses C."""
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    words.fit([*entry.train.text_a, *entry.train.text_b])

    def features(rows: pd.DataFrame) -> Any:
        a, b = words.transform(rows.text_a), words.transform(rows.text_b)
        return hstack([a, b, abs(a - b), a.multiply(b), a.multiply(b).sum(axis=1)]).tocsr()

    train, dev = features(entry.train), features(entry.dev)
    fits = [
        LogisticRegression(C=freedom, max_iter=1000).fit(train, entry.train.label)
        for freedom in (0.3, 1, 3, 10, 30)
    ]
    best = max(fits, key=lambda fit: fit.score(dev, entry.dev.label))
    return lambda rows: best.predict(features(rows))


PEERS = {"trainer": trainer, "cross-encoder": cross_encoder, "setfit": setfit, "tfidf": tfidf}


def read_splits(folder: Path) -> dict[str, pd.DataFrame]:
    """The last three columns of each file. A word in question goes before the first text."""
    splits = {}
    for name in ("train", "dev", "test"):
        table = pd.read_csv(
            folder / f"{name}.csv", keep_default_na=False, dtype=str, index_col=False
        )
        rows = table.iloc[:, -3:].set_axis(["text_a", "text_b", "label"], axis=1)
        splits[name] = (
            rows.assign(text_a=table.word + ": " + rows.text_a) if "word" in table else rows
        )
    numbers = {label: at for at, label in enumerate(sorted(set(splits["train"].label)))}
    return {name: rows.assign(label=rows.label.map(numbers)) for name, rows in splits.items()}


def main(peer: str, folder: str, minutes: str, seed: str) -> None:
    splits = read_splits(Path(folder))
    with tempfile.TemporaryDirectory() as scratch:
        entry = Entry(splits["train"], splits["dev"], float(minutes), int(seed), scratch)
        predict = PEERS[peer](entry)
        scores = {
            name: (predict(splits[name]) == splits[name].label).mean() for name in ("dev", "test")
        }
    print(f"\n{json.dumps(scores)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
