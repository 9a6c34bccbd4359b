"""Learning an LSTM base model from the user's own texts, by predicting each next word."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
import xxhash
from torch import Tensor
from torch.nn import functional

from pairtune.data.pairs import Pairs, Splits
from pairtune.models.format import WEIGHTS
from pairtune.models.lstm.architecture import LstmConfig, LstmModel
from pairtune.models.weights import DamagedFile, read_weights, write_weights
from pairtune.utils.cache import make_private, private_cache
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import writing
from pairtune.utils.log import logger
from pairtune.utils.wording import count

_SPECIAL = _PAD, _UNKNOWN, _START = "<pad>", "<unk>", "<s>"
_MOST_WORDS = 20_000
_COLUMNS, _WINDOW, _WINDOW_SPREAD = 32, 35, 5
_TOKENS_TO_READ, _MOST_EPOCHS, _MOST_DEV_TOKENS = 800_000, 20, 100_000
_RATE = 5e-3
_HIDDEN_SHARE = 0.5
"""How often a word that occurs once is read as <unk>, so that <unk> is learned too."""


@contextmanager
def learned_lstm(
    splits: Splits, unlabelled: Pairs | None, device: torch.device, lead: Callable[..., Any]
) -> Iterator[Path]:
    """A temporary model folder, which is named by a digest of the texts that it has learnt from.

    `lead` calls a function in one of the run's processes, and gives all of them its result.
    """
    assert splits.train
    texts = _texts(splits.train)
    if unlabelled is not None:
        held = {text for _, pairs in splits.items()[1:] for text in _texts(pairs)}
        texts |= {text: None for text in _texts(unlabelled) if text not in held}
    tokenizer = _tokenizer(list(texts))
    architecture = LstmConfig(vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id)
    digest = xxhash.xxh3_128_hexdigest(repr([*texts, architecture.to_diff_dict()]).encode())
    # Dev's texts are often train's too, and those would flatter the model.
    dev = list(_texts(splits.dev)) if splits.dev else []
    unseen = [text for text in dev if text not in texts]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch, digest)
        corpus = _Corpus(tokenizer, list(texts), unseen or dev)
        weights = lead(partial(_weights, architecture, corpus, digest, device))
        with writing(folder):
            architecture.save_pretrained(folder)
            tokenizer.save_pretrained(folder)
            write_weights(folder / WEIGHTS, weights, {})
        yield folder


def _texts(pairs: Pairs) -> dict[str, None]:
    """The distinct texts, in order."""
    sides = zip(pairs.text_a, pairs.text_b or pairs.text_a, strict=True)
    return dict.fromkeys(text.encode(errors="replace").decode() for row in sides for text in row)


def _tokenizer(texts: list[str]) -> Any:
    """A tokenizer of whole words: the commonest of these texts."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(unk_token=_UNKNOWN))
    words.normalizer = tokenizers.normalizers.BertNormalizer(strip_accents=False)
    words.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    trainer = tokenizers.trainers.WordLevelTrainer(
        vocab_size=_MOST_WORDS, special_tokens=list(_SPECIAL), show_progress=False
    )
    words.train_from_iterator(texts, trainer)
    words.post_processor = tokenizers.processors.TemplateProcessing(
        single=f"{_START} $A",
        pair=f"{_START} $A {_START}:1 $B:1",
        special_tokens=[(_START, _SPECIAL.index(_START))],
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words,
        pad_token=_PAD,
        unk_token=_UNKNOWN,
        cls_token=_START,
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
    )


class _Corpus:
    """The token ids that the language model learns from, and those that it is scored on."""

    def __init__(self, tokenizer: Any, train: list[str], dev: list[str]) -> None:
        def read(texts: list[str]) -> list[np.ndarray]:
            encode = tokenizer.backend_tokenizer.encode_batch_fast
            batches = (encode(texts[at : at + 4096]) for at in range(0, len(texts), 4096))
            return [np.array(each.ids, np.int32) for batch in batches for each in batch]

        self.texts = read(train)
        self.dev = np.concatenate([np.empty(0, np.int32), *read(dev)])[:_MOST_DEV_TOKENS]
        self.counts = np.bincount(np.concatenate(self.texts), minlength=len(tokenizer))
        self.tokens = int(self.counts.sum())

    def stream(self, random: np.random.Generator) -> np.ndarray:
        """All the texts end to end, in a new order."""
        ids = np.concatenate([self.texts[at] for at in random.permutation(len(self.texts))])
        hidden = (self.counts[ids] == 1) & (random.random(len(ids)) < _HIDDEN_SHARE)
        return np.where(hidden, _SPECIAL.index(_UNKNOWN), ids)

    def unigram_losses(self, ids: np.ndarray) -> np.ndarray:
        """By the words' counts alone, with the same share set aside for <unk>."""
        once = self.counts == 1
        counts = self.counts - _HIDDEN_SHARE * once
        counts[_SPECIAL.index(_UNKNOWN)] += max(1, _HIDDEN_SHARE * once.sum())
        return -np.log(counts[ids].clip(min=_HIDDEN_SHARE) / counts.sum())


class _LanguageModel(torch.nn.Module):
    """The LSTM under a layer that predicts the next word, tied to its embeddings."""

    def __init__(self, architecture: LstmConfig, corpus: _Corpus) -> None:
        super().__init__()
        self.lstm = LstmModel(architecture)
        unigram = corpus.unigram_losses(np.arange(architecture.vocab_size))
        self.bias = torch.nn.Parameter(-torch.from_numpy(unigram).float())

    def losses(self, columns: np.ndarray, random: np.random.Generator) -> Iterator[Tensor]:
        """Of each next word, a window at a time. The state is carried from one to the next."""
        ids, state, at = torch.from_numpy(columns).long().to(self.bias.device), None, 0
        while at < ids.shape[1] - 1:
            length = max(5, round(random.normal(_WINDOW, _WINDOW_SPREAD)))
            window, at = ids[:, at : at + length + 1], at + length
            _, states, state = self.lstm.read(window[:, :-1], state)
            states = self.lstm.locked(states, self.lstm.config.hidden_dropout)
            logits = functional.linear(states, self.lstm.embed_tokens.weight, self.bias)
            targets = window[:, 1:].flatten()
            yield functional.cross_entropy(logits.flatten(0, 1), targets, reduction="none")


def _columns(stream: np.ndarray) -> np.ndarray:
    """The stream, cut into equal parts that are read side by side."""
    parts = max(1, min(_COLUMNS, len(stream) // (2 * _WINDOW)))
    return stream[: len(stream) // parts * parts].reshape(parts, -1)


def _weights(
    architecture: LstmConfig, corpus: _Corpus, digest: str, device: torch.device
) -> dict[str, Tensor]:
    """The language model's weights: learned now, or cached. They depend on the texts alone."""
    name = f"{digest}.safetensors"
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        model = _LanguageModel(architecture, corpus).to(device)
        try:
            model.load_state_dict(read_weights(private_cache("lstm") / name)[0])
        except (OSError, DamagedFile):
            _learn(model, corpus)
            with suppress(OSError, PairtuneError):
                cached = private_cache("lstm") / name
                write_weights(cached, {key: t.cpu() for key, t in model.state_dict().items()}, {})
                make_private(cached)
    found = f"Language model: {count(len(corpus.counts), 'word')}, from {corpus.tokens:,} tokens."
    columns = _columns(corpus.dev)
    if columns.shape[1] > 1:
        with torch.no_grad():
            ours = torch.cat(list(model.eval().losses(columns, np.random.default_rng(0)))).mean()
        unigram = corpus.unigram_losses(columns[:, 1:]).mean()
        found += f" Dev perplexity {ours.exp():.1f}; a unigram model's is {math.exp(unigram):.1f}."
    logger.info(found)
    return {key: tensor.cpu() for key, tensor in model.lstm.state_dict().items()}


def _learn(model: _LanguageModel, corpus: _Corpus) -> None:
    """Train the language model."""
    epochs = int(np.clip(round(_TOKENS_TO_READ / corpus.tokens), 1, _MOST_EPOCHS))
    optimizer = torch.optim.AdamW(model.train().parameters(), _RATE)
    random, total, done = np.random.default_rng(0), epochs * corpus.tokens, 0
    with Progress("Language model", total, unit="token") as progress:
        for _ in range(epochs):
            for losses in model.losses(_columns(corpus.stream(random)), random):
                optimizer.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - done / total))
                optimizer.zero_grad()
                losses.mean().backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
                optimizer.step()
                done += len(losses)
                progress.advance(len(losses))
