"""A model's answers, in the formats of text-embeddings-inference (TEI) and of Cohere's rerank."""

import uuid
from operator import itemgetter
from typing import Any

import numpy as np

import pairtune
from pairtune.data.pairs import Pairs
from pairtune.inference.inputs import InputReader
from pairtune.inference.scorer import Answers, is_answered
from pairtune.serving.batcher import Batcher, Truncation
from pairtune.serving.cascade import Cascade
from pairtune.serving.formats import CohereRequest, PredictRequest, RerankRequest
from pairtune.serving.requests import validate
from pairtune.serving.responses import HttpError
from pairtune.tasks.conversion import score_weights
from pairtune.tasks.head import sigmoid, softmax

_Answer = list[dict[str, Any]]
"""What /predict gives for one input."""


class Service:
    """What the routes do. Each method takes a request's JSON, and returns that of the response."""

    def __init__(
        self, batcher: Batcher, name: str, max_texts: int, cascade: Cascade | None = None
    ) -> None:
        self.batcher, self._cascade = batcher, cascade
        self._name = name
        self._max_texts = max_texts
        self._predictor = predictor = batcher.predictor
        self._reader = InputReader(predictor.spec, predictor.options)
        self._task = predictor.task
        self._calibration = predictor.calibration
        self._label_range = predictor.spec.label_range

    def info(self) -> dict[str, Any]:
        """TEI's /info, and after it what pairtune's page needs to know, and counts so far."""
        task, spec = self._task, self._predictor.spec
        labels = {
            "id2label": dict(enumerate(task.head.names)),
            "label2id": {name: number for number, name in enumerate(task.head.names)},
        }
        is_reranker = task.head.pipeline == "text-ranking"
        return {
            "model_id": self._name,
            "model_type": {"reranker" if is_reranker else "classifier": labels},
            "max_input_length": spec.max_length,
            "max_client_batch_size": self._max_texts,
            "auto_truncate": True,
            "version": pairtune.__version__,
            "task": task.name,
            "single_text": spec.single_text,
            "context": self._reader.context,
            "positive_label": task.positive,
            "threshold": self._calibration.threshold,
            "thresholds": task.thresholds,
            "label_range": self._label_range,
            "rows": self.batcher.rows,
            "unfamiliar_rows": self.batcher.unfamiliar_rows,
        } | (self._cascade.fallback.facts() if self._cascade else {})

    async def predict(self, body: Any) -> list:
        """TEI's /predict: the labels and scores of one input, or of each in a list."""
        request = validate(body, PredictRequest)
        inputs = request.inputs if request.is_batch else [request.inputs]
        self._require_count(inputs)
        pairs = self._reader.listed(inputs)
        scored = await self._answers(pairs, request.truncation)
        outputs = scored.outputs
        raw = bool(request.raw_scores)
        if self._task.head.per_token:
            answers = self._word_answers(pairs, outputs, raw)
        elif self._task.head.picks_class:
            answers = self._class_answers(outputs, raw)
        elif self._task.classes:
            answers = self._label_answers(outputs, raw)
        else:
            answers = self._score_answers(outputs, raw)
        for row, answer in enumerate(answers):
            if remarks := scored.remarks_on(row):
                answer[0] |= remarks
        return answers if request.is_batch else answers[0]

    async def rerank(self, body: Any) -> list:
        """TEI's /rerank: each text's index and score, best first."""
        request = validate(body, RerankRequest)
        self._require_count(request.texts)
        scored = await self._query(request, request.texts, request.truncation)
        outputs = scored.outputs
        if request.raw_scores:
            scores = (outputs @ score_weights(self._task, self._name))[:, 0]
        else:
            scores = self._task.scores(outputs, self._calibration.temperature)
        results = []
        for index in self._predictor.best_first(outputs):
            result: dict[str, Any] = {"index": index, "score": float(scores[index])}
            result |= scored.remarks_on(index)
            if request.return_text:
                result["text"] = request.texts[index]
            results.append(result)
        return results

    async def predict_or_rerank(self, body: Any) -> list:
        """TEI's POST /. It goes by the request, since a model of two classes can do both."""
        if isinstance(body, dict) and "query" in body:
            return await self.rerank(body)
        return await self.predict(body)

    async def cohere_rerank(self, body: Any) -> dict[str, Any]:
        """Cohere's rerank: the best documents, each with its relevance from 0 to 1."""
        request = validate(body, CohereRequest)
        self._require_count(request.documents)
        texts = [request.text_of(index) for index in range(len(request.documents))]
        truncation = Truncation(max_length_b=request.max_tokens_per_doc)
        scored = await self._query(request, texts, truncation)
        outputs = scored.outputs
        relevance = self._relevance(outputs)
        results = []
        for index in self._predictor.best_first(outputs)[: request.top_n]:
            result: dict[str, Any] = {"index": index, "relevance_score": float(relevance[index])}
            result |= scored.remarks_on(index)
            if request.return_documents:
                document = request.documents[index]
                fields = document if isinstance(document, dict) else {}
                result["document"] = {"text": texts[index]} | fields
            results.append(result)
        return {"id": str(uuid.uuid4()), "results": results, "meta": {}}

    def _require_count(self, texts: list) -> None:
        if not texts:
            raise HttpError(400, "empty", "The list of texts is empty.")
        if len(texts) > self._max_texts:
            raise HttpError(
                422,
                "validation",
                f"The request has {len(texts):,} texts, and the limit is {self._max_texts:,}. Send "
                "fewer at a time, or raise the server's --max_texts.",
            )

    async def _query(
        self, request: RerankRequest | CohereRequest, texts: list, truncation: Truncation
    ) -> Answers:
        # Other servers pass over a key that they do not know, so a client may send it to any model.
        context = request.context if self._reader.context else None
        pairs = self._predictor.query_pairs(request.query, texts, context)
        return await self._answers(pairs, truncation)

    async def _answers(self, pairs: Pairs, truncation: Truncation) -> Answers:
        answers = await self.batcher.answers(pairs, truncation)
        if self._predictor.scorer.may_abstain and not (given := is_answered(answers.outputs)).all():
            raise HttpError(502, "backend", f"The LLM named no class for input {given.argmin()}.")
        return await self._cascade.answers(pairs, answers) if self._cascade else answers

    def _relevance(self, outputs: np.ndarray) -> np.ndarray:
        """(rows,) from 0 to 1: a probability, or a score's place among the training labels."""
        scores = self._task.scores(outputs, self._calibration.temperature)
        if self._task.head.link != "identity":
            return scores
        low, high = self._label_range or (0, 0)
        if high <= low:  # The scale is not known.
            return sigmoid(scores)
        return np.clip((scores - low) / (high - low), 0, 1)

    def _class_answers(self, outputs: np.ndarray, raw: bool) -> list[_Answer]:
        """For each row, every label with its probability: the decided one, then the likeliest."""
        task = self._task
        table = outputs if raw else task.probabilities(outputs, self._calibration.temperature)
        answers = []
        for decided, row in zip(task.predictions(outputs, self._calibration), table, strict=True):
            scores = dict(zip(task.head.names, row.tolist(), strict=True))
            # Clients take the first for the answer. Under a threshold it may not be the likeliest.
            likeliest = sorted(scores, key=scores.__getitem__, reverse=True)
            labels = [decided, *(label for label in likeliest if label != decided)]
            answers.append([{"label": label, "score": scores[label]} for label in labels])
        return answers

    def _label_answers(self, outputs: np.ndarray, raw: bool) -> list[_Answer]:
        """For each row, every label with its probability and whether it applies: those first."""
        task, answers = self._task, []
        table = outputs if raw else task.probabilities(outputs)
        for given, row in zip(task.predictions(outputs), table.tolist(), strict=True):
            answer = [
                {"label": label, "score": score, "applies": label in given}
                for label, score in zip(task.labels, row, strict=True)
            ]
            answers.append(sorted(answer, key=itemgetter("applies", "score"), reverse=True))
        return answers

    def _score_answers(self, outputs: np.ndarray, raw: bool) -> list[_Answer]:
        """For each row, its one score."""
        task = self._task
        scores = outputs[:, 0].tolist() if raw else task.predictions(outputs, self._calibration)
        return [[{"label": task.head.names[0], "score": score}] for score in scores]

    def _word_answers(self, pairs: Pairs, outputs: np.ndarray, raw: bool) -> list[_Answer]:
        """For each row, each word with its tag and that tag's probability."""
        tagged = self._task.predictions(outputs, self._calibration)
        answers = []
        for words, tags, logits in zip(pairs.word_lists(), tagged, outputs, strict=True):
            table = logits if raw else softmax(logits)
            scored = zip(words, tags, table.max(axis=1).tolist(), strict=True)
            answers.append(
                [{"word": word, "label": tag, "score": top} for word, tag, top in scored]
            )
        return answers
