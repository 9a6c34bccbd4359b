"""Memory tokens: copies of one new, learned token after [CLS], in which a model can keep notes.

They are part of the tokenizer's template, so a saved model needs no code for them.
"""

import copy
from collections.abc import Sequence

from pairtune.data.tokens.encode import Slot, encoder_of
from pairtune.data.tokens.templates import with_template
from pairtune.data.tokens.tokenizer import Tokenizer
from pairtune.utils.errors import PairtuneError

_MEMORY = "[mem]"


def with_memory(tokenizer: Tokenizer, count: int, name: str) -> Tokenizer:
    """A copy that puts `count` memory tokens after the first, in place of any that it had."""
    encoder = encoder_of(tokenizer)
    if not tokenizer.is_fast or encoder.pair[0].special is None:
        raise PairtuneError(f"--memory_tokens needs a model that starts with [CLS], unlike {name}.")
    backend = copy.deepcopy(tokenizer.backend_tokenizer)
    backend.add_special_tokens([_MEMORY])
    memory = Slot(segment=0, special=backend.token_to_id(_MEMORY))

    def insert(slots: Sequence[Slot]) -> list[Slot]:
        first, *rest = (slot for slot in slots if slot.special != memory.special)
        return [first, *[memory] * count, *rest]

    return with_template(tokenizer, backend, insert(encoder.single), insert(encoder.pair))
