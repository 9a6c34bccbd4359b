"""The request bodies of text-embeddings-inference (TEI) and of Cohere's rerank."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from pairtune.serving.batcher import Truncation
from pairtune.serving.responses import HttpError

_Count = Annotated[int, Field(ge=1)]


def _lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


class _TeiRequest(BaseModel):
    """The options that TEI's routes share."""

    truncate: bool | None = None
    truncation_direction: Annotated[
        Literal["left", "right"] | None, BeforeValidator(_lower_case)
    ] = None
    raw_scores: bool | None = None

    @property
    def truncation(self) -> Truncation:
        return Truncation(self.truncation_direction, truncate=self.truncate)


class PredictRequest(_TeiRequest):
    """TEI's /predict."""

    inputs: Any

    @property
    def is_batch(self) -> bool:
        """Whether `inputs` is a list of inputs. Two bare strings are one pair, never two texts."""
        return isinstance(self.inputs, list) and all(isinstance(each, list) for each in self.inputs)


class RerankRequest(_TeiRequest):
    """TEI's /rerank."""

    query: str
    context: Any = None
    texts: list[Any]
    return_text: bool | None = None


class CohereRequest(BaseModel):
    """Cohere's /v1/rerank and /v2/rerank."""

    query: str
    context: Any = None
    documents: list[Any]
    top_n: _Count | None = None
    return_documents: bool | None = None
    rank_fields: list[str] | None = Field(None, max_length=100)
    max_tokens_per_doc: _Count | None = None

    def text_of(self, index: int) -> Any:
        """A document's text: itself, or for an object its `rank_fields`, one on each line."""
        document = self.documents[index]
        if not isinstance(document, dict):
            return document
        fields = dict.fromkeys(self.rank_fields or ["text"])
        for field in fields:
            if not isinstance(document.get(field), str):
                message = f"Document {index} has no text under {field!r:.80}."
                raise HttpError(422, "validation", message)
        return "\n".join(document[field] for field in fields)
