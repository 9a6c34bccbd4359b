"""Memory tokens. They live in the tokenizer's template, so that other libraries add them too."""

import copy

from tokenizers.processors import TemplateProcessing

from pairtune.data.tokens.encode import encoder_of
from pairtune.data.tokens.tokenizer import Tokenizer
from pairtune.utils.errors import PairtuneError

MEMORY = "[mem]"
_KEPT = (
    *("model_max_length", "model_input_names", "padding_side", "truncation_side"),
    "split_special_tokens",
)


def with_memory(tokenizer: Tokenizer, count: int, name: str) -> Tokenizer:
    """A copy that puts `count` memory tokens after the first, in place of any that it had."""
    # A model's own class would write its usual template over ours whenever it is loaded.
    from transformers import PreTrainedTokenizerFast

    encoder = encoder_of(tokenizer)
    if not tokenizer.is_fast or encoder.pair[0].special is None:
        raise PairtuneError(f"--memory_tokens needs a model that starts with [CLS], unlike {name}.")
    backend = copy.deepcopy(tokenizer.backend_tokenizer)
    backend.no_truncation()
    backend.no_padding()
    backend.add_special_tokens([MEMORY])
    memory = backend.token_to_id(MEMORY)
    templates, specials = [], {memory}
    for slots in (encoder.single, encoder.pair):
        texts = iter(("$A", "$B"))
        parts = [
            f"{next(texts) if slot.special is None else backend.id_to_token(slot.special)}"
            f":{slot.segment}"
            for slot in slots
            if slot.special != memory
        ]
        templates.append([parts[0], *[f"{MEMORY}:0"] * count, *parts[1:]])
        specials |= {slot.special for slot in slots if slot.special is not None}
    backend.post_processor = TemplateProcessing(
        single=templates[0],
        pair=templates[1],
        special_tokens=[(backend.id_to_token(number), number) for number in sorted(specials)],
    )
    kept = {key: getattr(tokenizer, key) for key in _KEPT}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **tokenizer.special_tokens_map, **kept)
