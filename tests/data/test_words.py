import unicodedata

import pytest

from pairtune.data.words import WORD, find_words, is_unspaced, split_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Vitamin D, type-2 snake_case", ["Vitamin", "D", "type", "2", "snake", "case"]),
        ("भारत की राजधानी दिल्ली है।", ["भारत", "की", "राजधानी", "दिल्ली", "है"]),
        ("தமிழ் மொழி", ["தமிழ்", "மொழி"]),
        ("বাংলা ভাষা", ["বাংলা", "ভাষা"]),
        ("مُحَمَّد كتب", ["مُحَمَّد", "كتب"]),
        ("می\u200cخواهم بروم", ["می\u200cخواهم", "بروم"]),
        ("서울 날씨", ["서울", "날씨"]),
        ("iPhone15の価格、𠮷", ["iPhone15", "の", "価", "格", "𠮷"]),
        ("コーヒー・豆", ["コ", "ー", "ヒ", "ー", "豆"]),
        ("น้ำดี ๑๒", ["น้", "ำ", "ดี", "๑๒"]),
        ("— ❤️ …", []),
    ],
)
def test_words_of_each_script(text, words):
    assert find_words(text) == words


def test_an_accent_that_is_typed_apart_stays_in_its_word():
    text = unicodedata.normalize("NFD", "Résumé naïve")
    assert find_words(text) == text.split()
    assert split_words(text) == ["resume", "naive"]


def test_ascii_is_split_as_any_other_text():
    text = "".join(f"a{chr(code)}" for code in range(128))
    assert find_words(text) == WORD.findall(text)


def test_which_words_are_single_characters():
    assert [is_unspaced(word) for word in find_words("a 東 น้ é की")] == [0, 1, 1, 0, 0]
