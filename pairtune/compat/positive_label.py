"""The first release's guess at the positive one of two classes. Its thresholds rest on it."""

import math
import re
from collections.abc import Sequence

from pairtune.data.labels import label_number, label_words

_POSITIVE = re.compile(
    r"yes|y|true|t|pos(itive)?|(is )?dup(licate)?s?|entail(s|ed|ment)?|paraphrases?|equivalent"
    r"|match(es|ed|ing)?|same|similar|relevant|related|correct|是|相似|匹配|はい|да|oui|ja|s[ií]"
)
_NEGATIVE = re.compile(
    r"no|n|false|f|neg(ative)?|diff(erent)?|distinct|contradiction|neutral|wrong|nein|нет|いいえ|否"
    r"|contradictory"
)
_NEGATION = re.compile("not|non|no|un|dis|ir|in|mis|не|不|非")


def first_positive_label(classes: Sequence[str]) -> str:
    """The class that leans most to yes; of equals, the last."""

    def lean(label: str) -> tuple[bool, bool, float]:
        words, value = label_words(label), label_number(label)
        says_no = _NEGATIVE.fullmatch(words) or _NEGATION.match(words)
        return bool(_POSITIVE.fullmatch(words)), not says_no, -math.inf if value is None else value

    return max(reversed(classes), key=lean)
