"""Whether texts are English, Chinese or neither: enough to choose a model by."""

import re
from collections import Counter
from typing import Literal

from pairtune.data.pairs import Pairs

Language = Literal["english", "chinese", "other"]

_SAMPLE_ROWS = 500
_SAMPLE_CHARACTERS = 300
_ENGLISH_WORDS = re.compile(
    r"\b(the|and|that|with|what|how|why|which|who|you|this|from|have|does|can|were|not)\b", re.I
)
_CHINESE_CODES = ("zh", "yue", "wuu")

# Product titles and addresses look a little like many languages. Another language must lead
# English by this much log-likelihood, and by this much more for each byte of the text.
_LEAD = 6.0
_LEAD_PER_BYTE = 0.4


def detect_language(pairs: Pairs) -> Language:
    """The language of a sample of the rows. A mix of languages counts as "other"."""
    step = max(1, len(pairs) // _SAMPLE_ROWS)
    sample = dict.fromkeys([*pairs.text_a[::step], *(pairs.text_b or [])[::step]])
    texts = [text[:_SAMPLE_CHARACTERS].encode(errors="replace").decode() for text in sample]
    # Plainly English prose needs no identifier, which takes half a second and 100 MiB to load.
    plain = [text for text in texts if text.isascii() and _ENGLISH_WORDS.search(text)]
    if len(plain) >= 0.85 * len(texts):
        return "english"
    sizes: Counter[Language] = Counter()
    for text in texts:
        sizes[_language_of(text)] += len(text.encode())
    total = sizes.total()
    if sizes["chinese"] > 0.5 * total and sizes["other"] < 0.1 * total:
        return "chinese"
    return "english" if sizes["english"] >= 0.85 * total else "other"


def _language_of(text: str) -> Language:
    """The language of one text. What is too terse to tell counts as English."""
    import py3langid

    likelihoods = dict(py3langid.rank(text))
    best = max(likelihoods, key=likelihoods.__getitem__)
    if likelihoods[best] - likelihoods["en"] < _LEAD + _LEAD_PER_BYTE * len(text.encode()):
        return "english"
    return "chinese" if best in _CHINESE_CODES else "other"
