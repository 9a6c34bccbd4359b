"""Changing the template by which a tokenizer lays out a pair.

The template is saved with the tokenizer, so other libraries lay pairs out as pairtune does.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tokenizers.processors import TemplateProcessing

from pairtune.data.tokens.encode import Slot, encoder_of
from pairtune.data.tokens.tokenizer import Tokenizer

_KEPT_SETTINGS = (
    "model_max_length",
    "model_input_names",
    "padding_side",
    "truncation_side",
    "split_special_tokens",
)


def with_texts_swapped(tokenizer: Tokenizer) -> Tokenizer:
    """A copy of a fast tokenizer that puts each text of a pair where the other one was."""
    encoder = encoder_of(tokenizer)
    pair = [
        slot if slot.text is None else replace(slot, text=1 - slot.text) for slot in encoder.pair
    ]
    backend = copy.deepcopy(tokenizer.backend_tokenizer)
    return with_template(tokenizer, backend, encoder.single, pair)


def with_template(
    tokenizer: Tokenizer, backend: Any, single: Sequence[Slot], pair: Sequence[Slot]
) -> Tokenizer:
    """A tokenizer around `backend`, which lays its sequences out in these slots."""
    # A model's own class would write its usual template over ours whenever it is loaded.
    from transformers import PreTrainedTokenizerFast

    def piece(slot: Slot) -> str:
        name = backend.id_to_token(slot.special) if slot.text is None else ("$A", "$B")[slot.text]
        return f"{name}:{slot.segment}"

    specials = sorted({slot.special for slot in (*single, *pair) if slot.special is not None})
    backend.no_truncation()
    backend.no_padding()
    backend.post_processor = TemplateProcessing(
        single=[piece(slot) for slot in single],
        pair=[piece(slot) for slot in pair],
        special_tokens=[(backend.id_to_token(number), number) for number in specials],
    )
    kept = {key: getattr(tokenizer, key) for key in _KEPT_SETTINGS}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **tokenizer.special_tokens_map, **kept)
