"""A word-level LSTM, as a transformers model, so that the rest of pairtune treats it as any other.

Its dropouts are those of Merity et al. (2018). A pair is read as one sequence, and its head aligns
each word with the other text's words, after Parikh et al. (2016).
"""

from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers.modeling_outputs import (
    BaseModelOutput,
    SequenceClassifierOutput,
    TokenClassifierOutput,
)

from pairtune.models.format import LSTM_FAMILY

State = list[tuple[Tensor, Tensor]]


class LstmConfig(transformers.PreTrainedConfig):
    """The LSTM's sizes and dropout rates."""

    model_type = LSTM_FAMILY

    def __init__(self, **given: Any) -> None:
        usual = {
            "vocab_size": 3,
            "hidden_size": 200,
            "num_hidden_layers": 2,
            "max_position_embeddings": 2048,
            "initializer_range": 0.05,
            "embedding_dropout": 0.05,
            "input_dropout": 0.2,
            "hidden_dropout": 0.2,
            "weight_dropout": 0.2,
            "classifier_dropout": 0.2,
        }
        super().__init__(**usual | given)


class _Recurrent(nn.Module):
    """One LSTM layer with dropout on its recurrent weights, which nn.LSTM does not offer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.inputs, self.recurrent = nn.Linear(width, 4 * width), nn.Linear(width, 4 * width)

    def forward(self, words: Tensor, state: Any, dropout: float) -> tuple[Tensor, Any]:
        state = state or [words.new_zeros(1, words.shape[0], words.shape[2])] * 2
        dropped = functional.dropout(self.recurrent.weight, dropout, self.training)
        weights = [self.inputs.weight, dropped, self.inputs.bias, self.recurrent.bias]
        # cuDNN keeps what the gradient needs only if it is told that this is training.
        learns = torch.is_grad_enabled()
        states, *last = torch.lstm(words, state, weights, True, 1, 0.0, learns, False, True)
        return states, tuple(each.detach() for each in last)


class _Lstm(transformers.PreTrainedModel):
    """What the three LSTM models share."""

    config_class = LstmConfig
    base_model_prefix = "lstm"


class LstmModel(_Lstm):
    """Word embeddings under layers of LSTM."""

    def __init__(self, config: LstmConfig) -> None:
        super().__init__(config)
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(
            _Recurrent(config.hidden_size) for _ in range(config.num_hidden_layers)
        )
        self.post_init()

    def depths(self) -> dict[int, int]:
        """By the id of each parameter: the recurrent layers have one rate, and the rest another."""
        top = self.config.num_hidden_layers + 1
        return {id(parameter): top - 1 for parameter in self.layers.parameters()}

    def read(self, ids: Tensor, state: State | None = None) -> tuple[Tensor, Tensor, State]:
        """(embeddings, the top layer's states, the detached state to go on from)."""
        config, carried = self.config, []
        kept = self._mask((config.vocab_size, 1), config.embedding_dropout)
        words = states = self.embed_tokens(ids) * kept[ids]
        for number, layer in enumerate(self.layers):
            rate = config.hidden_dropout if number else config.input_dropout
            states, last = layer(
                self.locked(states, rate), state and state[number], config.weight_dropout
            )
            carried.append(last)
        return words, states, carried

    def locked(self, states: Tensor, rate: float) -> Tensor:
        """Dropout that takes the same units from every word of a sequence."""
        return states * self._mask((states.shape[0], 1, states.shape[2]), rate)

    def _mask(self, shape: tuple[int, ...], rate: float) -> Tensor:
        return functional.dropout(self.embed_tokens.weight.new_ones(shape), rate, self.training)

    def forward(self, input_ids: Tensor, **_: Any) -> BaseModelOutput:
        """The states of a padded batch. Padding comes last, so it changes nothing before it."""
        with torch.autocast(input_ids.device.type, enabled=False):
            words, states, _state = self.read(input_ids)
        return BaseModelOutput(last_hidden_state=states, hidden_states=(words, states))  # type: ignore[arg-type]


class LstmForSequenceClassification(_Lstm):
    """The LSTM under a head that aligns the two texts' words, and compares them."""

    def __init__(self, config: LstmConfig) -> None:
        super().__init__(config)
        width, self.lstm = config.hidden_size, LstmModel(config)
        self.project, self.compare = nn.Linear(2 * width, width), nn.Linear(4 * width, width)
        self.combine = nn.Linear(4 * width, width)
        self.classifier = nn.Linear(width, config.num_labels)
        self.dropout = nn.Dropout(config.classifier_dropout)
        self.post_init()

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor
    ) -> SequenceClassifierOutput:
        words = self.project(self.dropout(torch.cat(self.lstm(input_ids).hidden_states, dim=2)))
        sides = torch.stack([token_type_ids == 0, token_type_ids == 1], 1)
        sides = sides & attention_mask.bool()[:, None]
        # For each word, the words of the other text. A single text has none, and so meets zeros.
        # ONNX Runtime has no `where` for booleans, and torch cannot export `.mT`.
        in_first = sides[:, 0, :, None]
        others = (in_first & sides[:, 1, None]) | (~in_first & sides[:, 0, None])
        likeness = words @ words.transpose(1, 2) / self.config.hidden_size**0.25
        likeness = likeness.masked_fill(~others, -1e4)
        met = (likeness.softmax(dim=2) * others).to(words.dtype) @ words
        found = self.compare(torch.cat([words, met, words - met, words * met], dim=2)).relu()
        each = found[:, None] * sides[..., None]
        means = each.sum(dim=2) / sides.sum(dim=2, keepdim=True).clamp(min=1)
        pooled = torch.cat([means, each.amax(dim=2)], dim=2).flatten(1)
        features = self.combine(self.dropout(pooled)).tanh()
        return SequenceClassifierOutput(logits=self.classifier(self.dropout(features)))


class LstmForTokenClassification(_Lstm):
    """The LSTM under a head that reads each word's embedding and state."""

    def __init__(self, config: LstmConfig) -> None:
        super().__init__(config)
        self.lstm, self.dropout = LstmModel(config), nn.Dropout(config.classifier_dropout)
        self.classifier = nn.Linear(2 * config.hidden_size, config.num_labels)
        self.post_init()

    def forward(self, input_ids: Tensor, **_: Any) -> TokenClassifierOutput:
        features = torch.cat(self.lstm(input_ids).hidden_states, dim=2)
        return TokenClassifierOutput(logits=self.classifier(self.dropout(features)))


def register_lstm() -> None:
    """Let transformers' Auto classes open a saved LSTM."""
    transformers.AutoConfig.register(LSTM_FAMILY, LstmConfig, exist_ok=True)
    for auto, kind in (
        (transformers.AutoModel, LstmModel),
        (transformers.AutoModelForSequenceClassification, LstmForSequenceClassification),
        (transformers.AutoModelForTokenClassification, LstmForTokenClassification),
    ):
        auto.register(LstmConfig, kind, exist_ok=True)
