"""The base models that pairtune may choose, and what each costs to train."""

from typing import Any, NamedTuple


class BaseModel(NamedTuple):
    """A model that a run may start from."""

    name: str
    layers: int
    width: int
    knows: str = ""
    """Why it is a good base model, in words that follow "it is"."""

    @staticmethod
    def of(name: str, architecture: Any) -> "BaseModel":
        """The user's own choice, from its transformers config."""
        layers = getattr(architecture, "num_hidden_layers", 12)
        own = BaseModel(name, layers, getattr(architecture, "hidden_size", 768))
        return next((known for known in TRAINED_ON_PAIRS if known[:3] == own[:3]), own)

    @property
    def cost(self) -> float:
        """Seconds for a token of training, on two 2.6 GHz cores: matrix products, and the rest."""
        return self.layers * (2.9e-10 * self.width**2 + 4.2e-8 * self.width)


_PAIRS, _RANKS = "already trained on pairs", "already trained to rank"

MINILM = BaseModel("sentence-transformers/all-MiniLM-L6-v2", 6, 384, "a small sentence encoder")
MPNET = BaseModel("sentence-transformers/all-mpnet-base-v2", 12, 768, "a sentence encoder")
BERT = BaseModel("google-bert/bert-base-uncased", 12, 768, "the classic BERT")
CASED = BaseModel("google-bert/bert-base-cased", 12, 768, "a BERT that tells capitals apart")
NLI_SMALL = BaseModel("cross-encoder/nli-deberta-v3-xsmall", 12, 384, _PAIRS)
NLI = BaseModel("cross-encoder/nli-deberta-v3-base", 12, 768, _PAIRS)
NLI_LARGE = BaseModel("MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli", 24, 1024, _PAIRS)
RERANKER = BaseModel("cross-encoder/ms-marco-MiniLM-L6-v2", 6, 384, _RANKS)
CHINESE = BaseModel("google-bert/bert-base-chinese", 12, 768, "a Chinese BERT")
ANY_MINILM = BaseModel(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 12, 384, "small and multilingual"
)
ANY_BERT = BaseModel("google-bert/bert-base-multilingual-cased", 12, 768, "multilingual")
ANY_ROBERTA = BaseModel("FacebookAI/xlm-roberta-base", 12, 768, "multilingual")
ANY_NLI = BaseModel("MoritzLaurer/mDeBERTa-v3-base-mnli-xnli", 12, 768, _PAIRS)
ANY_RERANKER = BaseModel("cross-encoder/mmarco-mMiniLMv2-L12-H384-v1", 12, 384, _RANKS)

RERANKERS = (RERANKER, ANY_RERANKER)
TRAINED_ON_PAIRS = (NLI_SMALL, NLI, NLI_LARGE, ANY_NLI, *RERANKERS)

PRESETS = {
    "english": {"fast": MINILM, "base": BERT, "best": NLI},
    "chinese": {"fast": ANY_MINILM, "base": CHINESE, "best": ANY_NLI},
    "other": {"fast": ANY_MINILM, "base": ANY_BERT, "best": ANY_ROBERTA},
}
"""For each language. On a GPU with room for it, `NLI_LARGE` is the best for English."""


def sentence_encoder(language: str) -> str:
    """The name of a small model that gives a vector for a text in this language."""
    return PRESETS[language]["fast"].name
