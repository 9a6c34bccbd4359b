"""One contender of training.py, in a process of its own. The last line printed is its result.

Each peer trains as its documentation shows, scores dev after each epoch, then scores test and
saves once. That is less saving than pairtune does, so the whole command's time favours the peers.
"""

import csv
import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

Result = dict[str, float]
# Otherwise transformers fetches code from the Hub for a model on a GPU, and fails offline.
NO_HUB_KERNELS = {"use_kernels": False}


@dataclass(frozen=True)
class Work:
    """What every contender in a race is given to do."""

    model: str
    data_dir: str
    output_dir: str
    device: str
    precision: str
    batch_size: int
    max_length: int
    epochs: int
    scored_pairs: int

    @property
    def dtype(self) -> torch.dtype:
        dtypes = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
        return dtypes[self.precision]

    def now(self) -> float:
        """The time, once the device has finished its work."""
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def columns(self, split: str) -> dict[str, list[Any]]:
        """A split's texts and labels."""
        with Path(self.data_dir, f"{split}.csv").open(encoding="utf-8", newline="") as file:
            first, second, labels = zip(*list(csv.reader(file))[1:], strict=True)
        return {"text_a": list(first), "text_b": list(second), "label": list(map(int, labels))}

    def encoded(self, tokenizer: Any, split: str, **padding: Any) -> list[dict[str, Any]]:
        """A split's rows, tokenized, as Trainer takes them."""
        first, second, labels = self.columns(split).values()
        fed = tokenizer(first, second, truncation=True, max_length=self.max_length, **padding)
        fed["labels"] = labels
        return [dict(zip(fed, row, strict=True)) for row in zip(*fed.values(), strict=True)]

    def load(self) -> tuple[Any, Any]:
        """The model and its tokenizer."""
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        model = AutoModelForSequenceClassification.from_pretrained(
            self.model, dtype=torch.float32, **NO_HUB_KERNELS
        )
        return model, AutoTokenizer.from_pretrained(self.model)

    def arguments(self) -> dict[str, Any]:
        """The settings of Trainer and of CrossEncoderTrainer."""
        return {
            "output_dir": self.output_dir,
            "per_device_train_batch_size": self.batch_size,
            "per_device_eval_batch_size": self.batch_size,
            "num_train_epochs": self.epochs,
            "learning_rate": 2e-5,
            "weight_decay": 0.01,
            "bf16": self.precision == "bf16",
            "fp16": self.precision == "fp16",
            "use_cpu": self.device == "cpu",
            "eval_strategy": "epoch",
            "save_strategy": "no",
            "report_to": [],
            "disable_tqdm": True,
        }

    def pairs_to_score(self) -> list[tuple[str, str]]:
        """Pairs that are all distinct, so that nobody can gain by remembering one."""
        first, second, _ = self.columns("train").values()
        count = len(first)
        return [
            (first[n % count], second[(n + n // count) % count]) for n in range(self.scored_pairs)
        ]


def epoch_clock(work: Work, seconds: list[float]) -> Any:
    """A Trainer callback that appends each epoch's training time to `seconds`."""
    from transformers import TrainerCallback

    class Clock(TrainerCallback):
        def on_epoch_begin(self, *_: Any, **__: Any) -> None:
            self.began = work.now()

        def on_epoch_end(self, *_: Any, **__: Any) -> None:
            seconds.append(work.now() - self.began)

    return Clock()


def plain_loop(work: Work) -> Result:
    """The usual tutorial, with every row padded to max_length."""
    from transformers import default_data_collator

    model, tokenizer = work.load()
    model.to(work.device)
    loaders: dict[str, Any] = {
        split: torch.utils.data.DataLoader(
            work.encoded(tokenizer, split, padding="max_length"),  # type: ignore[arg-type]
            work.batch_size,
            shuffle=split == "train",
            collate_fn=default_data_collator,
        )
        for split in ("train", "dev", "test")
    }
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5)
    scaler = torch.amp.GradScaler(work.device, enabled=work.precision == "fp16")

    def loss_of(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        with torch.autocast(work.device, work.dtype, enabled=work.precision != "fp32"):
            return model(**{name: each.to(work.device) for name, each in batch.items()}).loss

    @torch.no_grad()
    def score(split: str) -> float:
        model.eval()
        return sum(loss_of(batch).item() for batch in loaders[split])

    for _ in range(work.epochs):
        model.train()
        began = work.now()
        for batch in loaders["train"]:
            scaler.scale(loss_of(batch)).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        seconds = work.now() - began
        score("dev")
    score("test")
    model.save_pretrained(work.output_dir)
    return {"epoch_seconds": seconds}


def trainer(work: Work, **options: Any) -> Result:
    """Hugging Face's Trainer, with dynamic padding."""
    from transformers import DataCollatorWithPadding, Trainer, TrainingArguments

    model, tokenizer = work.load()
    seconds: list[float] = []
    runner = Trainer(
        model,
        TrainingArguments(**work.arguments(), **options),
        DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8 if work.device == "cuda" else None),
        work.encoded(tokenizer, "train"),
        work.encoded(tokenizer, "dev"),
        processing_class=tokenizer,
        callbacks=[epoch_clock(work, seconds)],
    )
    runner.train()
    runner.evaluate(work.encoded(tokenizer, "test"))
    runner.save_model()
    return {"epoch_seconds": seconds[-1]}


def cross_encoder(work: Work) -> Result:
    """sentence-transformers' CrossEncoderTrainer."""
    from datasets import Dataset
    from sentence_transformers import cross_encoder as library

    model = library.CrossEncoder(work.model, max_length=work.max_length, device=work.device)
    train, dev, test = (Dataset.from_dict(work.columns(s)) for s in ("train", "dev", "test"))
    seconds: list[float] = []
    runner = library.CrossEncoderTrainer(
        model,
        library.CrossEncoderTrainingArguments(**work.arguments()),
        train,
        dev,
        callbacks=[epoch_clock(work, seconds)],
    )
    runner.train()
    runner.evaluate(test)
    model.save_pretrained(work.output_dir)
    return {"epoch_seconds": seconds[-1]}


def cross_encoder_predict(work: Work, batch_size: int | None = None) -> Result:
    """Scoring with sentence-transformers' CrossEncoder."""
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(
        work.model,
        max_length=work.max_length,
        device=work.device,
        model_kwargs={"dtype": work.dtype, **NO_HUB_KERNELS},
    )
    return time_scoring(work, partial(model.predict, batch_size=batch_size or work.batch_size))


def unpadded_cross_encoder_predict(work: Work, attention: str = "flash_attention_2") -> Result:
    """Scoring with a CrossEncoder whose head is made of modules, which is the kind that can unpad.

    It does so only with flash attention. Its head is new, and of the size of BERT's own.
    """
    from sentence_transformers import CrossEncoder
    from sentence_transformers.base.modules import Dense, Transformer
    from sentence_transformers.sentence_transformer.modules import Pooling

    options = {"dtype": work.dtype, "attn_implementation": attention, **NO_HUB_KERNELS}
    encoder = Transformer(work.model, max_seq_length=work.max_length, model_kwargs=options)
    width = encoder.get_embedding_dimension()
    last = Dense(width, 2, activation_function=torch.nn.Identity(), module_output_name="scores")
    modules = [encoder, Pooling(width, "cls"), Dense(width, width), last]
    model = CrossEncoder(modules=modules, device=work.device).to(work.dtype)
    return time_scoring(work, partial(model.predict, batch_size=256))


def pairtune_predict(work: Work) -> Result:
    """Scoring with `pairtune.load`."""
    import pairtune

    model = pairtune.load(work.model, device=work.device, precision=work.precision)
    return time_scoring(work, model.predict_proba)


def time_scoring(work: Work, score: Callable[[list[tuple[str, str]]], Any]) -> Result:
    """The time from texts to probabilities, with the model loaded and warm."""
    pairs = work.pairs_to_score()
    score(pairs[:64])
    began = work.now()
    score(pairs)
    return {"scoring_seconds": work.now() - began}


def ceilings(work: Work) -> Result:
    """The device's best rates of matrix arithmetic and of memory traffic."""

    def fastest(operation: Callable[[], Any]) -> float:
        times: list[float] = []
        while len(times) < 8 or sum(times) < (0.2 if work.device == "cuda" else 4):
            began = work.now()
            operation()
            times.append(work.now() - began)
        return min(times)

    side = 8192 if work.device == "cuda" else 2048
    matrix = torch.randn(side, side, device=work.device, dtype=work.dtype)
    source, target = torch.rand(2, 4 * side * side, device=work.device)
    return {
        "flops": 2 * side**3 / fastest(lambda: matrix @ matrix),
        "bytes_per_second": 2 * source.nbytes / fastest(lambda: target.copy_(source)),
    }


PEERS: dict[str, Callable[[Work], Result]] = {
    "plain": plain_loop,
    "trainer": trainer,
    "trainer-grouped": partial(trainer, train_sampling_strategy="group_by_length"),
    "trainer-compiled": partial(trainer, torch_compile=True),
    "cross-encoder": cross_encoder,
    "cross-encoder-predict": cross_encoder_predict,
    "cross-encoder-predict-256": partial(cross_encoder_predict, batch_size=256),
    "pairtune-predict": pairtune_predict,
    "ceilings": ceilings,
}

if __name__ == "__main__":
    given = Work(**json.loads(sys.argv[2]))
    result = PEERS[sys.argv[1]](given)
    if given.device == "cuda":
        result["peak_bytes"] = torch.cuda.max_memory_reserved()
    print(json.dumps(result))
