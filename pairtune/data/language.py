"""The language of some texts: enough to choose a model or a stemmer by."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from pairtune.data.pairs import Pairs
from pairtune.data.words import find_words, is_unspaced

Language = Literal["english", "chinese", "other"]

_SAMPLE_ROWS = 500
_SAMPLE_CHARACTERS = 300
_WORDS_TO_JUDGE_BY = 100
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
    texts = _starts([*pairs.text_a[::step], *(pairs.text_b or [])[::step]])
    if _are_plainly_english(texts):
        return "english"
    sizes: Counter[Language] = Counter()
    for text in texts:
        sizes[_language_of(text)] += len(text.encode())
    total = sizes.total()
    if sizes["chinese"] > 0.5 * total and sizes["other"] < 0.1 * total:
        return "chinese"
    return "english" if sizes["english"] >= 0.85 * total else "other"


def main_language(texts: Sequence[str]) -> str:
    """The ISO 639-1 code of the language that most words are in. Unspaced scripts do not count."""
    import py3langid

    sample = _starts(texts[:: max(1, len(texts) // _SAMPLE_ROWS)])
    if _are_plainly_english(sample):
        return "en"
    votes: Counter[str] = Counter()
    words = [word for text in sample for word in find_words(text) if not is_unspaced(word)]
    words = [word for word in words if not any(map(str.isdigit, word))]
    # A title or a short question is too little to judge by, so they are judged in bunches.
    for start in range(0, len(words), _WORDS_TO_JUDGE_BY):
        bunch = words[start : start + _WORDS_TO_JUDGE_BY]
        votes[py3langid.classify(" ".join(bunch).lower())[0]] += len(bunch)
    code = max(votes, key=votes.__getitem__, default="en")
    return "no" if code in ("nb", "nn") else code


def _starts(texts: Sequence[str]) -> list[str]:
    """The start of each distinct text."""
    return [
        text[:_SAMPLE_CHARACTERS].encode(errors="replace").decode() for text in dict.fromkeys(texts)
    ]


def _are_plainly_english(texts: list[str]) -> bool:
    """Such prose needs no identifier, which takes half a second and 100 MiB to load."""
    plain = [text for text in texts if text.isascii() and _ENGLISH_WORDS.search(text)]
    return len(plain) >= 0.85 * len(texts)


def _language_of(text: str) -> Language:
    """The language of one text. What is too terse to tell counts as English."""
    import py3langid

    likelihoods = dict(py3langid.rank(text))
    best = max(likelihoods, key=likelihoods.__getitem__)
    if likelihoods[best] - likelihoods["en"] < _LEAD + _LEAD_PER_BYTE * len(text.encode()):
        return "english"
    return "chinese" if best in _CHINESE_CODES else "other"
