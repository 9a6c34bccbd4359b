"""Finding the parts of a transformers model, whatever its architecture calls them."""

from typing import Any

from torch import nn

from pairtune.models.bi_encoder import BiEncoder


def takes_segments(config: Any, tokenizer: Any) -> bool:
    """Whether the model reads segment ids. One with a single segment type reads 0 throughout."""
    single = getattr(config, "type_vocab_size", None) == 1 or config.model_type == "distilbert"
    return "token_type_ids" in tokenizer.model_input_names and not single


def base_of(model: Any) -> Any:
    """The transformers encoder under a head."""
    return model.base if isinstance(model, BiEncoder) else model.base_model


def layer_lists(model: Any) -> list[nn.ModuleList]:
    """The lists that hold the model's layers: one, or two where it also has a decoder."""
    count = getattr(model.config, "num_hidden_layers", None)
    lists = (each for each in base_of(model).modules() if isinstance(each, nn.ModuleList))
    return [each for each in lists if len(each) == count]


def last_linear(model: Any) -> Any:
    """The layer that gives a classifier's or a bi-encoder's outputs."""
    if isinstance(model, BiEncoder):
        return model.head
    outputs = model.config.num_labels
    return [each for each in model.modules() if getattr(each, "out_features", None) == outputs][-1]
