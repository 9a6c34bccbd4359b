"""The names that people give to columns, and what each suggests.

The lists hold names as `name_key` spells them. The patterns match `name_words`.
"""

import re
import unicodedata
from typing import NamedTuple


def _listed(names: str) -> list[str]:
    return names.split()


_STEMS = _listed(
    "text sentence sent question string s q t query sequence seq utterance phrase title document "
    "doc input word satz texte frase texto 句子 文本 问题 問題 问句 语句 文 テキスト 質問 문장 "
    "текст предложение вопрос"
)
_ENDINGS = [("a", "b"), ("1", "2"), ("0", "1"), ("left", "right"), ("one", "two"), ("一", "二")]
_BEGINNINGS = [("1", "2"), ("first", "second"), ("left", "right")]

PAIRS = [
    *((stem + a, stem + b) for stem in _STEMS for a, b in _ENDINGS),
    *((a + stem, b + stem) for stem in _STEMS for a, b in _BEGINNINGS),
    ("premise", "hypothesis"),
    ("text", "textpair"),
    ("qtext", "atext"),
    ("前提", "假设"),
    ("前提", "仮説"),
]
"""Names that mean the two texts whatever the columns hold, best first."""
HALVES = {name for pair in PAIRS for name in pair} - {"text"}
"""Names that are one half of a pair."""

FIRST = _listed(
    "premise query querytext question questiontext anchor claim prompt original source headline "
    "context text sentence 问题 質問 вопрос"
)
SECOND = _listed(
    "hypothesis passage passagetext document doc sentence answer answertext response reply "
    "candidate evidence paraphrase positive target paragraph context body text 答案 回答 ответ"
)
"""Names that mean a text only if the column holds text: "answer" may as well be a label."""
PARTNERS = {
    "evidence": "claim",
    "response": "prompt",
    "body": "headline",
    "positive": "anchor",
    "paraphrase": "original",
    "answer": "question",
}
"""The name in FIRST that goes with a name in SECOND, where several could."""
SINGLE = _listed(
    "text sentence review reviewtext tweet comment commenttext message content utterance document "
    "sms 文本 句子 评论 テキスト текст"
)
"""Names of a text that may stand alone."""
GENERIC = {*HALVES, *SINGLE, "tokens", "words"}
"""Names that say only that a column is the text, and not which of a table's fields it is."""
CLASSES = _listed(
    "label labels goldlabel gold isduplicate duplicate isparaphrase entailmentjudgment "
    "entailmentlabel judgment judgement class quality relevance relevant isrelevant ismatch match "
    "issimilar similar sentiment target y relation 标签 標籤 类别 ラベル 레이블 метка класс "
    "etikett étiquette etiqueta"
)
SCORES = _listed(
    "score scores similarity similarityscore relatednessscore relatedness sim rating grade 分数 "
    "相似度 スコア оценка"
)
LABELS = {*CLASSES, *SCORES}
OPINIONS = ["stance", "verdict"]
QUERY_IDS = {"queryid", "qid", "questionid", "groupid", "topicid", "queryno"}
ROW_IDS = {"id", "idx", "index", "pairid", "rowid", "guid", "uid", "unnamed0", "no", "row"}
"""Ids of the row itself, which point into no other table."""

WORDS = re.compile(r".*(token|word)s?")
TAGS = [re.compile(each) for each in (r"(tag|label)s?", r"ner.*|upos", r".*(tag|label|slot)s")]
"""Keys of a column of tags, from the surest down."""

_KNOWN = {*HALVES, *FIRST, *SECOND, *SINGLE, *LABELS}
_KNOWN.update(_listed("id idx index stance tokens words tags nertags postags upos slots"))
_KNOWN.update(_listed("token word tag"))

_SIDES = [("left", "right"), ("ltable", "rtable"), ("l", "r"), ("1", "2"), ("a", "b")]
_ID = re.compile(
    r"(.* )?(id|ids|idx|index|uid|guid|uuid|key)( ?\d+| [ablr]| left| right)?|id .*|[qpds]id ?\d*"
    r"|(pair|prompt|query|question|doc|sentence|caption|row|user|test)id ?\d*|no|nr|row|number"
    r"|unnamed 0.*|index level \d+|序号|编号|番号"
)
_SPLIT = re.compile(r"(.* )?(split|set|subset|dataset|partition|fold|usage)")
_TRAIT = re.compile(
    r"(.* )?(topic|category|genre|domain|subject|section|country|region|city|gender|age|price|brand"
    r"|page|rank|position|group|size|words|tokens|chars|views|votes|turn)"
)
_TOPIC = re.compile(r"(.* )?(topic|subject|issue|motion)")
_BOOKKEEPING = re.compile(
    r"(.* )?(source\d?|year|month|day|date|time|timestamp|created|updated|at|split|set|fold|file"
    r"|filename|url|notes?|comments?|remarks?|length|len|count|weight|parse|round|batch|version"
    r"|prediction|predicted|suggestion|author|user|username"
    r"|(annotator|rater|worker|coder|judge|labell?er|reviewer|turker|voter)s?( name)?)"
    r"|(.* )?(lang|langs|language|locale|lng)( abv| code)?|(p|prob|probability|n|num) .*"
)
_LABEL = re.compile(
    r"label|score|class|^is |sentiment|polarity|verdict"
    r"|\b(stance|decision|outcome|annotation|judge?ment|gold)$"
)
_FIELD = re.compile(
    r"(.* )?(id|names?|title|text|questions?|query|queries|sentences?|description|company|address"
    r"|street|city|town|country|email|phone|products?|items?|brand|price|author|content|body|passage"
    r"|document|records?|customers?|clients?|suppliers?|vendors?|organi[sz]ations?|surname|shops?"
    r"|stores?|retailer|merchant|business|firm|employer|companies|person|contact|account|entity"
    r"|institution|manufacturer|publisher|artist|headline|keywords?|term|phrase|message|comment"
    r"|review|subject|place|location|venue|value|payee|url)( ?\d)?"
)
_PREMISE = re.compile(r"\b(premises?|evidences?|前提)\b")
_BACKGROUND = re.compile(r"\b(passage|context)s?\b")
_HYPOTHESIS = re.compile(r"\b(hypothesis|claim|statement|assertion|假设|仮説)\b")
_SEARCH = re.compile(r"query|queries|search|\bqid\b|relevan")
_QUERY = re.compile(rf"{_SEARCH.pattern}|\b(question|topic)")
_CANDIDATES = re.compile(
    r"\b(answers|candidates?|options|choices|endings|responses|pos|neg|positives?|negatives?"
    r"|keywords|tags|labels|references|paraphrases|hypotheses)\b"
)
_ABOUT_A_TEXT = re.compile(r"\b(parse|token|lemma|len\b|length|count\b|annot|rater|source|url)")


def name_key(name: str) -> str:
    """A name in the form in which names are compared: "Text_A ", "text a" and "textA" are one."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name[:200]).casefold())


def name_words(name: str) -> str:
    """A name as lower-case words: "pair id" for "pairID"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200])
    return re.sub(r"[\W_]+", " ", spaced).strip().casefold()


def names_id(name: str) -> bool:
    return bool(_ID.fullmatch(name_words(name)))


def names_split(name: str) -> bool:
    return bool(_SPLIT.fullmatch(name_words(name)))


def names_trait(name: str) -> bool:
    """Whether the column, such as a topic or a price, says nothing of how two texts relate."""
    return bool(_TRAIT.fullmatch(name_words(name)))


def names_topic(name: str) -> bool:
    """Whether the column says what a text argues about."""
    return bool(_TOPIC.fullmatch(name_words(name)))


def names_bookkeeping(name: str) -> bool:
    """Whether the column says who made the row, when or from what. It is no text and no label."""
    return bool(_BOOKKEEPING.fullmatch(name_words(name)))


def names_label(name: str) -> bool:
    """Whether the name is a usual one for a label, or has a word that says so, as my_score has."""
    return name_key(name) in LABELS or bool(_LABEL.search(name_words(name)))


def names_field(name: str) -> bool:
    """Whether it is a usual name for a field of a record."""
    return bool(_FIELD.fullmatch(name_words(name)))


def names_search(name: str) -> bool:
    """Whether the name comes from search, as query and relevance do."""
    return bool(_SEARCH.search(name_words(name)))


def names_query(name: str) -> bool:
    """Whether the text is what a search or a person asks."""
    return bool(_QUERY.search(name_words(name)))


def names_premise(name: str) -> bool:
    """Whether the text is what another is judged against. An NLI model reads it first."""
    return bool(_PREMISE.search(name_words(name)))


def names_background(name: str) -> bool:
    """Whether the text is a passage or a context: a premise, unless a query searches for it."""
    return bool(_BACKGROUND.search(name_words(name)))


def names_hypothesis(name: str) -> bool:
    """Whether the text is what is judged. An NLI model reads it second."""
    return bool(_HYPOTHESIS.search(name_words(name)))


def names_candidates(name: str) -> bool:
    """Whether a list under this name holds alternatives, and not the parts of one text."""
    return bool(_CANDIDATES.search(name_words(name)))


class Side(NamedTuple):
    """What a name such as "right_name" says."""

    field: str
    """"name"."""
    marks: str
    """Which two marks tell the sides apart, by the first of them: "left"."""
    side: int
    """0 for the first text, 1 for the second."""


def side_of(name: str) -> Side | None:
    """The field and the side, for a name with a mark such as left, 2 or b."""
    words = re.findall(r"\d+|[^\d ]+", name_words(name))
    if len(words) < 2:
        return None
    for marks in _SIDES:
        for at in reversed(range(len(words))):
            if words[at] in marks:
                field = " ".join(words[:at] + words[at + 1 :])
                return Side(field, marks[0], marks.index(words[at]))
    return None


def is_no_field(field: str) -> bool:
    """Whether twin columns such as label1 and label2 are about the texts, and no part of them."""
    return bool(_ABOUT_A_TEXT.search(field)) or names_id(field) or name_key(field) in LABELS


def field_names(names: list[str]) -> list[str]:
    """The columns' names without the side that they share, so that both texts read alike."""
    if len({name.rpartition(".")[0] for name in names}) == 1:
        names = [name.rpartition(".")[2] for name in names]
    sides = [side for side in map(side_of, names) if side]
    if len(sides) == len(names) and len({(side.marks, side.side) for side in sides}) == 1:
        return [side.field for side in sides]
    words = [name_words(name) for name in names]
    # pandas' merge marks the two sides with _x and _y.
    if {name[-2:] for name in words} in ({" x"}, {" y"}):
        return [name[:-2] for name in words]
    return words


def is_known(name: str) -> bool:
    """Whether a cell is one of the usual names of columns."""
    # "Question?" and "Answer." are texts, although their keys are names.
    if name.rstrip().endswith((".", "?", "!")):
        return False
    is_id = re.fullmatch(r"\w{1,20}([_-]id| ?ID)|q?id_?[12]|id[A-Z]\w+", name.strip())
    return name_key(name) in _KNOWN or bool(is_id)


def is_header(cells: list[str]) -> bool:
    """Whether a row has too many of the usual names to be a pair and its label."""
    # "Question 1" and q1 are as likely to be made-up texts or ids.
    keys = {name_key(c) for c in cells if is_known(c) and not re.fullmatch(r"(.* |.)\d", c)}
    return len(keys) > 2 or (len(keys) == 2 and ("label" in keys or keys <= HALVES))
