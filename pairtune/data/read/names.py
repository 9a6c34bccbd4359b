"""The names that people give to columns. All are compared by `name_key`."""

import re
import unicodedata

_STEMS = (
    "text sentence sent question string s q t query sequence seq utterance phrase title document "
    "doc input word satz texte frase texto 句子 文本 问题 問題 问句 语句 文 テキスト 質問 문장 "
    "текст предложение вопрос"
)
_ENDINGS = [("a", "b"), ("1", "2"), ("0", "1"), ("left", "right"), ("one", "two"), ("一", "二")]
_BEGINNINGS = [("1", "2"), ("first", "second"), ("left", "right")]

PAIRS = [
    *((stem + a, stem + b) for stem in _STEMS.split() for a, b in _ENDINGS),
    *((a + stem, b + stem) for stem in _STEMS.split() for a, b in _BEGINNINGS),
    ("premise", "hypothesis"),
    ("text", "textpair"),
    ("qtext", "atext"),
    ("前提", "假设"),
    ("前提", "仮説"),
]
"""Names that mean the two texts whatever the columns hold, best first."""
HALVES = {name for pair in PAIRS for name in pair} - {"text"}


_words = str.split
FIRST = _words(
    "premise query querytext question questiontext anchor claim prompt original source headline "
    "context text sentence 问题 質問 вопрос"
)
SECOND = _words(
    "hypothesis passage passagetext document doc sentence answer answertext response reply "
    "candidate evidence paraphrase positive target paragraph context body text 答案 回答 ответ"
)
"""Names that mean a text only if the column holds text: "answer" may as well be a label."""
SINGLE = _words(
    "text sentence review reviewtext tweet comment commenttext message content utterance document "
    "sms 文本 句子 评论 テキスト текст"
)
CLASSES = _words(
    "label labels goldlabel gold isduplicate duplicate isparaphrase entailmentjudgment "
    "entailmentlabel judgment judgement class quality relevance relevant isrelevant ismatch match "
    "issimilar similar sentiment target y relation 标签 標籤 类别 ラベル 레이블 метка класс "
    "etikett étiquette etiqueta"
)
SCORES = _words(
    "score scores similarity similarityscore relatednessscore relatedness sim rating grade 分数 "
    "相似度 スコア оценка"
)

PARTNERS = {
    "evidence": "claim", "response": "prompt", "body": "headline", "positive": "anchor",
    "paraphrase": "original", "answer": "question",
}  # fmt: skip
"""The first text that goes with a second, where several names could."""

_SIDES = [("left", "right"), ("ltable", "rtable"), ("l", "r"), ("1", "2"), ("a", "b")]
_TRAIT = re.compile(
    r"(.* )?(topic|category|subject|section|country|region|city|gender|age|price|brand|page|rank"
    r"|position|version|batch|group|month|day|size|words|tokens|chars|views|votes|round|turn)"
    r"|(n|num) .*"
)
WORDS = re.compile(r".*(token|word)s?")
TAGS = [re.compile(each) for each in (r"(tag|label)s?", r"ner.*|upos", r".*(tag|label|slot)s")]
"""From the surest down."""
QUERY_IDS = {"queryid", "qid", "questionid", "groupid", "topicid", "queryno"}
_ID = re.compile(
    r"(.* )?(id|ids|idx|index|uid|guid|uuid|key)( ?\d+| [ab])?|id .*|[qpds]id ?\d*|unnamed 0.*"
    r"|(pair|prompt|query|question|doc|sentence|caption|row|user|test)id ?\d*|no|nr|row|number"
    r"|index level \d+|序号|编号|番号"
)
_ASIDE = re.compile(
    r"(.* )?(genre|source\d?|domain|year|date|time|timestamp|created|updated|at|lang|language|split"
    r"|set|fold|file|filename|url|author|user|username|annotator|notes?|comments?|remarks?|length|len|count"
    r"|weight|parse|prediction|predicted)|(p|prob|probability) .*"
)


def name_key(name: str) -> str:
    """Equal for "Text_A ", "text a" and "textA"."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name[:200]).casefold())


def name_words(name: str) -> str:
    """As in "pair id" for "pairID"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200])
    return re.sub(r"[\W_]+", " ", spaced).strip().casefold()


def names_id(name: str) -> bool:
    return bool(_ID.fullmatch(name_words(name)))


def names_split(name: str) -> bool:
    return bool(
        re.fullmatch(r"(.* )?(split|set|subset|dataset|partition|fold|usage)", name_words(name))
    )


def names_trait(name: str) -> bool:
    """Whether the column, such as a topic or a price, says nothing of how two texts relate."""
    return bool(_TRAIT.fullmatch(name_words(name)))


def side_of(name: str) -> tuple[str, str, int] | None:
    """For "right_name", the field "name", the pair's first mark "left", and the side 1."""
    words = re.findall(r"\d+|[^\d ]+", name_words(name))
    for marks in _SIDES if len(words) > 1 else ():
        for at in reversed(range(len(words))):
            if words[at] in marks:
                return " ".join(words[:at] + words[at + 1 :]), marks[0], marks.index(words[at])
    return None


def is_no_field(field: str) -> bool:
    """Whether twin columns such as label1 and label2 are about the texts, and no part of them."""
    about = re.search(r"\b(parse|token|lemma|len\b|length|count\b|annot|rater|source|url)", field)
    return bool(about) or names_id(field) or name_key(field) in {*CLASSES, *SCORES}


def field_names(names: list[str]) -> list[str]:
    """The columns' names without the side that they share, so that both texts read alike."""
    if len({name.rpartition(".")[0] for name in names}) == 1:
        names = [name.rpartition(".")[2] for name in names]
    sides = [side_of(name) for name in names]
    shared = len({side and side[1:] for side in sides}) == 1
    return [
        side[0] if side and shared else name_words(name)
        for name, side in zip(names, sides, strict=True)
    ]


def names_aside(name: str) -> bool:
    """Whether the column is about the pair, such as its genre, and so neither text nor label."""
    return bool(_ASIDE.fullmatch(name_words(name)))


_KNOWN = {*HALVES, *FIRST, *SECOND, *SINGLE, *CLASSES, *SCORES, "id", "idx", "index", "stance"}
_KNOWN |= {"tokens", "words", "tags", "nertags", "postags", "upos", "slots"}


def is_known(name: str) -> bool:
    # "Question?" and "Answer." are texts, although their keys are names.
    if name.rstrip().endswith((".", "?", "!")):
        return False
    return name_key(name) in _KNOWN or bool(
        re.fullmatch(r"\w{1,20}([_-]id| ?ID)|q?id_?[12]|id[A-Z]\w+", name.strip())
    )


def is_header(cells: list[str]) -> bool:
    """Whether a row has too many of the usual names to be a pair and its label."""
    # "Question 1" and q1 are as likely to be made-up texts or ids.
    keys = {name_key(c) for c in cells if is_known(c) and not re.fullmatch(r"(.* |.)\d", c)}
    return len(keys) > 2 or (len(keys) == 2 and ("label" in keys or keys <= HALVES))
