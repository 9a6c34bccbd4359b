"""Whether texts are English, Chinese or neither: enough to choose a model by."""

from typing import Literal

from pairtune.data.pairs import Pairs

Language = Literal["english", "chinese", "other"]

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 1000, 300


def detect_language(pairs: Pairs) -> Language:
    import pycld2

    step = max(1, len(pairs) // _SAMPLE_ROWS)
    texts = dict.fromkeys([*pairs.text_a[::step], *(pairs.text_b or [])[::step]])
    text = " ".join(text[:_SAMPLE_CHARACTERS] for text in texts)
    # CLD2 refuses control characters.
    text = "".join(each if each.isprintable() else " " for each in text)
    found = pycld2.detect(text, isPlainText=True, bestEffort=True)[2]
    chinese = sum(percent for _, code, percent, _ in found if code.startswith("zh"))
    other = sum(percent for _, code, percent, _ in found if code[:2] not in ("zh", "en", "un"))
    # Terse English, such as product titles, may pass for no language at all.
    return (
        "chinese" if chinese > 45 and other < 10 else "other" if chinese + other > 15 else "english"
    )
