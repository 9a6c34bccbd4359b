"""The requests and answers of text-embeddings-inference (TEI) and of Cohere's rerank."""

import uuid
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field

import pairtune
from pairtune.data.pairs import Pairs
from pairtune.inference.inputs import listed_pairs
from pairtune.serving.batcher import Batcher, Cutting
from pairtune.tasks.base import Calibration
from pairtune.tasks.calibration import softmax

_Count = Annotated[int, Field(ge=1)]


class Refusal(Exception):
    """`kind` is TEI's error_type."""

    def __init__(self, status: int, kind: str, message: str) -> None:
        super().__init__(message)
        self.status, self.kind = status, kind


class _Tei(BaseModel):
    truncate: bool | None = None
    truncation_direction: Annotated[
        Literal["left", "right"] | None, BeforeValidator(lambda side: side and str(side).lower())
    ] = None
    raw_scores: bool | None = None

    @property
    def cutting(self) -> Cutting:
        return Cutting(self.truncation_direction, allowed=self.truncate is not False)


class Predict(_Tei):
    inputs: Any


class Rerank(_Tei):
    query: str
    texts: list[Any]
    return_text: bool | None = None


class CohereRerank(BaseModel):
    query: str
    documents: list[Any]
    top_n: _Count | None = None
    return_documents: bool | None = None
    rank_fields: list[str] | None = Field(None, max_length=100)
    max_tokens_per_doc: _Count | None = None


class Service:
    """Each method takes a checked request, and gives what is sent back as JSON."""

    def __init__(self, batcher: Batcher, calibration: Calibration, name: str, most: int) -> None:
        self._batcher, self._calibration, self._name, self._most = batcher, calibration, name, most
        self._spec, self._task = batcher.predictor.spec, batcher.predictor.task

    def info(self) -> dict[str, Any]:
        names, task = self._task.head.names, self._task
        labels = {
            "id2label": dict(enumerate(names)),
            "label2id": {n: i for i, n in enumerate(names)},
        }
        return {
            "model_id": self._name,
            "model_type": {"reranker" if task.kind.by_query else "classifier": labels},
            "max_input_length": self._spec.max_length,
            "max_client_batch_size": self._most,
            "auto_truncate": True,
            "version": pairtune.__version__,
            "task": task.name,
            "single_text": self._spec.single_text,
            "positive_label": task.positive,
            "threshold": self._calibration.threshold,
        }

    async def predict(self, request: Predict) -> list:
        inputs = request.inputs
        several = isinstance(inputs, list) and all(isinstance(each, list) for each in inputs)
        pairs = listed_pairs(self._counted(inputs if several else [inputs]), self._spec.single_text)
        outputs = await self._batcher.outputs(pairs, request.cutting)
        answers = self._labelled(pairs, outputs, bool(request.raw_scores))
        return answers if several else answers[0]

    async def rerank(self, request: Rerank) -> list:
        ranked = await self._rank(request.query, request.texts, request.cutting, request.raw_scores)
        return [
            {
                "index": at,
                "score": score,
                **({"text": request.texts[at]} if request.return_text else {}),
            }
            for at, score in ranked
        ]

    async def cohere(self, request: CohereRerank) -> dict[str, Any]:
        documents, fields = self._counted(request.documents), request.rank_fields or ["text"]
        texts = [_text_of(each, number, fields) for number, each in enumerate(documents)]
        cutting = Cutting(second_text=request.max_tokens_per_doc)
        results: list[dict[str, Any]] = []
        for at, score in (await self._rank(request.query, texts, cutting, False))[: request.top_n]:
            results.append({"index": at, "relevance_score": score})
            if request.return_documents:
                whole = documents[at] if isinstance(documents[at], dict) else {}
                results[-1]["document"] = {"text": texts[at]} | whole
        return {"id": str(uuid.uuid4()), "results": results, "meta": {}}

    def _counted(self, items: list) -> list:
        if not items:
            raise Refusal(400, "empty", "The list of texts is empty.")
        if len(items) > self._most:
            raise Refusal(
                422,
                "validation",
                f"The request has {len(items):,} texts, and the limit is {self._most:,}. Send "
                "fewer at a time, or raise the server's --max_texts.",
            )
        return items

    async def _rank(
        self, query: str, texts: list, cutting: Cutting, raw: bool | None
    ) -> list[tuple[int, float]]:
        pairs = self._batcher.predictor.query_pairs(query, self._counted(texts))
        outputs, task = await self._batcher.outputs(pairs, cutting), self._task
        scores = task.scores(outputs, self._calibration.temperature)
        if raw:
            scores = (outputs @ task.as_score(self._name))[:, 0]
        return [(at, float(scores[at])) for at in self._batcher.predictor.best_first(outputs)]

    def _labelled(self, pairs: Pairs, outputs: np.ndarray, raw: bool) -> list[list[dict[str, Any]]]:
        task, names = self._task, self._task.head.names
        chosen = task.predictions(outputs, self._calibration)
        if task.kind.per_word:
            return [
                [
                    {"word": word, "label": tag, "score": score}
                    for word, tag, score in zip(
                        words,
                        tags,
                        (row if raw else softmax(row, None)).max(axis=1).tolist(),
                        strict=True,
                    )
                ]
                for words, tags, row in zip(pairs.word_lists(), chosen, outputs, strict=True)
            ]
        if not task.classes:
            scores = outputs[:, 0].tolist() if raw else chosen
            return [[{"label": names[0], "score": score}] for score in scores]
        table = outputs if raw else task.probabilities(outputs, self._calibration.temperature)
        # Clients take the first for the answer, and under a threshold it may not be the likeliest.
        return [
            sorted(
                ({"label": name, "score": score} for name, score in zip(names, row, strict=True)),
                key=lambda each: (each["label"] != label, -each["score"]),
            )
            for label, row in zip(chosen, table.tolist(), strict=True)
        ]


def _text_of(document: Any, number: int, fields: list[str]) -> Any:
    if not isinstance(document, dict):
        return document
    for field in fields:
        if not isinstance(document.get(field), str):
            raise Refusal(422, "validation", f"Document {number} has no text under {field!r:.80}.")
    return "\n".join(document[field] for field in dict.fromkeys(fields))
