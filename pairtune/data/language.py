"""Whether texts are English, Chinese or neither: enough to choose a model by."""

import re
import unicodedata
from collections import Counter
from typing import Literal

from pairtune.data.pairs import Pairs

Language = Literal["english", "chinese", "other"]

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 1000, 300
_HAN = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f]")
_KANA_OR_HANGUL = re.compile("[\u3041-\u30fa\uac00-\ud7a3]")
_LATIN = re.compile("[a-z\xdf-\xf6\xf8-\u024f\u1e00-\u1eff]+")
_LETTER = re.compile(r"[^\W\d_]")

# The commonest words of each language, less those that English shares or uses as abbreviations.
_ENGLISH = """
    the and of with that this what which how why who when where are were you your have has
    does not from they their there it its can should would will be been by she his my
"""
_FOREIGN = """
    der das und ist ein eine einem einen einer nicht ich wie auf dem sie von zu sich kann mit
    le les des une est et dans pour avec sur qui que je pas vous sont du au ce il mon un
    el los las una es por para con del como se mi su esta y en de la
    uma um em nao meu posso di che sono della gli nel
    het een van niet zijn ik hoe voor wat op och att som jag hur og ikke det er jeg til
    nie jest jak czy na ve bir bu ile icin ja ei kuinka az egy este sunt si
    yang dan ini itu tidak untuk dengan saya apa bagaimana cara ang ng mga sa ako ya wa
    kwa ni hai kya nahi ka ki ke mein kaise
"""


def detect_language(pairs: Pairs) -> Language:
    step = max(1, len(pairs) // _SAMPLE_ROWS)
    texts = [*pairs.text_a[::step], *(pairs.text_b or [])[::step]]
    text = " ".join(text[:_SAMPLE_CHARACTERS] for text in texts).lower()
    text = unicodedata.normalize("NFKC", text)
    words = _LATIN.findall(text)
    han, kana = len(_HAN.findall(text)), len(_KANA_OR_HANGUL.findall(text))
    other_letters = len(_LETTER.findall(text)) - sum(map(len, words)) - han

    # In words, roughly: two Han characters make one, and so do five letters of an alphabet.
    chinese, other = han / 2, other_letters / 5
    total = max(1, len(words) + chinese + other)
    if chinese > 0.4 * total and kana < 0.1 * han and other < 0.1 * total:
        return "chinese"
    if chinese + other > 0.1 * total:
        return "other"

    # Terse English, such as product titles, has no common words either. So English is the
    # answer unless there are signs of something else, and they outweigh the signs of English.
    counts = Counter(words)
    english = sum(counts[word] for word in _ENGLISH.split())
    signs = {*_FOREIGN.split(), *(word for word in counts if not word.isascii())}
    # One word, such as a brand or a city, may fill a column, and must not settle it alone.
    commonest, *rest = sorted((counts[word] for word in signs), reverse=True)
    foreign = min(commonest, 0.03 * total) + sum(rest)
    return "other" if foreign > 0.06 * total and foreign > 0.5 * english else "english"
