"""The `Matcher`: two tables, or one, in; matches or clusters out."""

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.batch.job import Job
from pairtune.config import BatchScoring, Running, Workers
from pairtune.data.records import Records, read_records, read_two_tables
from pairtune.data.settings import Reading
from pairtune.linking.answers import Answer, Answers
from pairtune.linking.blend import Blend, BlendWeights
from pairtune.linking.candidates import nearest_pairs
from pairtune.linking.clusters import Clusters
from pairtune.linking.column_rules import ColumnRules
from pairtune.linking.columns import ColumnPair, pair_columns, saved_columns
from pairtune.linking.field_scorer import FieldScorer
from pairtune.linking.labelled import LabelledPairs, TextLookup
from pairtune.linking.logistic import sigmoid
from pairtune.linking.lookalikes import HeldBack, Lookalikes
from pairtune.linking.matches import Matches, threshold_for_candidates
from pairtune.linking.model_scorer import ModelScorer
from pairtune.linking.questions import RandomDraw, estimate, unanswered_share
from pairtune.linking.saved import SavedMatcher
from pairtune.linking.scores import Scores
from pairtune.linking.settings import Linking
from pairtune.linking.signals import Signals
from pairtune.linking.tables import DistinctRecords, Tables
from pairtune.retrieval.embeddings import EmbeddingIndex
from pairtune.retrieval.index import Index
from pairtune.retrieval.trigrams import TextIndex
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import quiet
from pairtune.utils.settings import narrow

_FEWEST_DRAWN = 5


class Matcher:
    """Reads the tables, finds their candidates, and scores them.

    With no model, the fields decide. A model gives a second opinion where they are in doubt. It
    decides alone on free text, and when the user has set a threshold for its scores.
    """

    def __init__(
        self, options: Linking, sources: list[Any], one_to_one: bool = False, job: Job | None = None
    ) -> None:
        """`sources` are two tables to match, or one to de-duplicate: paths or DataFrames.

        `job` runs the model. By default it does so in this process, and saves nothing.
        """
        self.saved = saved = _open_saved(options, "dedupe" if len(sources) == 1 else "match")
        self.options = options = _with_saved(options, saved)
        self.one_to_one = one_to_one or bool(saved and saved.one_to_one)
        self.model = None
        if options.checkpoint is not None:
            scoring = narrow(BatchScoring, vars(options))
            if saved and saved.fields:  # Its threshold is not one for the model's own scores.
                scoring = replace(scoring, threshold=None)
            job = job or Job(Workers())
            self.model = ModelScorer(options.checkpoint, scoring, options.data_dir, job)
        elif not options.is_local:
            raise PairtuneError(
                "--workers and --scheduler share out a model's work, and there is no model. Leave "
                "the flag out, or add --checkpoint."
            )
        self._saved_answers: list[Answer] = []
        self.tables, answers = self._read(sources)

        self.columns: list[ColumnPair] = []
        self.rules = ColumnRules()
        """What --may_differ and --must_agree say of the `columns`."""
        self.fields: FieldScorer | None = None
        self._embedder_name = "none"
        if not (len(self.tables.left) and len(self.tables.right)):
            self.candidates = np.empty((0, 2), np.int64)
        elif self._model_decides_alone():
            self._choose_columns_for_model()
            self.candidates = self._candidates_for_model()
        else:
            self._choose_columns()
            self.fields = self._field_scorer()
            self.candidates = self.fields.pairs

        self.learn(answers)

    def learn(self, answers: Answers) -> None:
        """Score the candidates after these answers, in place of any earlier ones."""
        self._new_answers = self.labelled = answers.labelled(self.tables, self.candidates)
        """The user's answers, which are obeyed."""
        if self._saved_answers:
            both = answers.after(self._saved_answers)
            self.labelled = both.labelled(self.tables, self.candidates)
        scores, self.weights, self._blend_weights = self._score(self._new_answers, obey=True)
        self.held = self._hold_back(scores, self._new_answers)

    @property
    def scores(self) -> Scores:
        """The candidates' scores, with look-alikes held back."""
        return self.held.scores

    def matches(self) -> Matches:
        """The result for two tables."""
        return Matches.of(self.scores, self.labelled, self.one_to_one)

    def clusters(self) -> Clusters:
        """The result for one table."""
        return Clusters(self.scores, self.labelled)

    def estimate(self, links: Matches | Clusters) -> dict[str, Any] | None:
        """The precision and recall of `links`; None until some of the random draw is answered.

        The drawn pairs are judged by linking the tables once more without their answers.
        """
        answers = self._new_answers
        if not len(answers):
            return None
        drawn, weights = self.draw.answered(answers)
        if len(drawn) < _FEWEST_DRAWN:
            return None
        with quiet():
            others = answers.without(drawn)
            scores = self._hold_back(self._score(others, obey=False)[0], others).scores
            nothing = LabelledPairs.of(self.tables)
            if self.tables.single:
                linked = Clusters(scores, nothing).are_linked(drawn)
            else:
                linked = Matches.of(scores, nothing, self.one_to_one).are_linked(drawn)
        is_open = self.labelled.answers_for(self.candidates) < 0
        return estimate(
            linked,
            truth=answers.answers_for(drawn) == 1,
            weights=weights * unanswered_share(scores, self.labelled, drawn),
            settled=int(self.labelled.is_match.sum()),
            open_links=int(links.are_linked(self.candidates[is_open]).sum()),
        )

    @cached_property
    def draw(self) -> RandomDraw:
        """The random draw of candidates, which no answer changes."""
        if self.fields is None:
            chances = self.scores.values / self.scores.certain
        else:
            chances = sigmoid(self.fields.after_rivals(self.fields.logits(self.fields.start)))
        return RandomDraw(self.tables, self.candidates, chances)

    @cached_property
    def lookup(self) -> TextLookup:
        """Finds a model's labelled pairs among the records."""
        return TextLookup(self.tables)

    def to_saved(self) -> SavedMatcher:
        """What --save stores."""
        model = None if self.options.checkpoint is None else str(self.options.checkpoint)
        earlier = self.saved.answers if self.saved else ()
        return SavedMatcher(
            command="dedupe" if self.tables.single else "match",
            one_to_one=self.one_to_one,
            candidates=self.options.candidates,
            threshold=self.scores.threshold,
            columns=tuple(self.columns) if self.fields or self.rules.must_agree else (),
            rules=self.rules,
            learnt_rules=self.held.learnt,
            fields=self.fields.stored(self.weights) if self.fields else None,
            embedder=_absolute(self._embedder_name) if self.fields else self.options.embedder,
            model=model and _absolute(model),
            calibrated=self.options.calibrated,
            ensemble=self.options.ensemble,
            blend=self._blend_weights,
            answers=earlier + SavedMatcher.stored(self._new_answers, self.columns),
            old_answers=self.saved.old_answers if self.saved else (),
        )

    # Reading, and finding candidates

    def _read(self, sources: list[Any]) -> tuple[Tables, Answers]:
        """The tables and --labels. The answers say which copies must stay apart."""
        options, files = self.options, self.options.label_files()
        reading = Reading.of(options)
        column = str(options.labels) if options.labels is not None and not files else None
        schema = self.model.predictor.spec.reading if self.model else None
        rows: tuple[Records, ...]
        if len(sources) == 1:
            rows = (read_records(sources[0], reading, schema, keep_rows=True, leave_out=column),)
        else:
            a, b = sources
            rows = read_two_tables(a, b, reading, schema, keep_rows=bool(column), leave_out=column)
        answers = Answers(rows[0], rows[-1])
        for file in files:
            answers.read_file(file)
        if column:
            answers.read_column(column)
        if options.labels is not None:
            answers.check()
        if self.saved:
            self.saved, earlier = self.saved.applied_to(rows[0], rows[-1])
            self._saved_answers = earlier.pairs
        groups = answers.after(self._saved_answers).groups()
        tables = [DistinctRecords(each, apart) for each, apart in zip(rows, groups, strict=False)]
        return Tables(tables[0], tables[-1]), answers

    def _model_decides_alone(self) -> bool:
        if self.model is None:
            return False
        if self.saved:
            return self.saved.fields is None
        return self.model.has_users_threshold or self._is_free_text()

    def _is_free_text(self) -> bool:
        return self.tables.left.is_free_text and self.tables.right.is_free_text

    def _choose_columns(self) -> None:
        """Pair the columns, and find those that the flags name."""
        tables, saved, options = self.tables, self.saved, self.options
        if saved and saved.columns:
            self.columns, self.rules = saved_columns(tables, saved.columns), saved.rules
        else:
            wanted = options.must_agree.split(",") if options.must_agree else []
            self.columns = pair_columns(tables, wanted)
        self.rules |= ColumnRules.of_flags(
            options.may_differ, options.must_agree, tables, self.columns
        )

    def _choose_columns_for_model(self) -> None:
        """A model that decides alone knows what a difference means, so any column may differ."""
        if self.tables.single or self.options.must_agree or (self.saved and self.saved.columns):
            self._choose_columns()
            self.rules = ColumnRules(may_differ=tuple(range(len(self.columns)))) | self.rules

    def _field_scorer(self) -> FieldScorer:
        tables, stored = self.tables, self.saved.fields if self.saved else None
        vectors = self._embed() if self.options.embedder or self._is_free_text() else None
        signals = Signals(
            tables, self.columns, self.options.candidates, vectors, self.rules.may_differ
        )
        return FieldScorer(signals, self.one_to_one, stored)

    def _candidates_for_model(self) -> np.ndarray:
        tables, count = self.tables, self.options.candidates
        left, right = tables.left.texts, tables.right.texts
        indexes: list[Index] = [TextIndex.of_trigrams(left, right)]
        vectors = self._embed() if len(right) > count else None
        if vectors:
            indexes.append(EmbeddingIndex(*vectors))
        return tables.distinct(nearest_pairs(indexes, len(left), len(right), count, tables.single))

    def _embed(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The embeddings of both tables' records, unless there is no embedder to be had."""
        if (self.options.embedder or "").lower() == "none":
            return None
        from pairtune.linking.embeddings import choose_embedder, embed

        tables, running = self.tables, narrow(Running, vars(self.options))
        predictor = self.model.predictor if self.model else None
        embedder = choose_embedder(self.options.embedder, predictor, tables.left.texts, running)
        if embedder is None:
            return None
        self._embedder_name = embedder.name
        left = embed(tables.left.texts, embedder)
        return left, left if tables.single else embed(tables.right.texts, embedder)

    # Scoring

    def _score(
        self, answers: LabelledPairs, obey: bool
    ) -> tuple[Scores, np.ndarray, BlendWeights | None]:
        """The scores after learning from `answers`, with the fields' weights and the blend's.

        With `obey`, an answered match also pushes its rivals aside.
        """
        fields, threshold = self.fields, self.options.threshold
        if fields is None:
            return self._model_scores, np.empty(0), None
        weights = fields.learn(answers if self.saved else self._dev | answers)
        logits = fields.logits(weights)
        blend = self.saved.blend if self.saved else None
        if self.model:
            ranked = fields.after_rivals(logits)
            # A model of ours may have been trained on the answers, and would seem too good on them.
            held_out = self._dev | answers if self.model.predictor.spec.foreign else self._dev
            blend = blend or self._blend.fit(logits, ranked, held_out)
            logits = self._blend.apply(logits, ranked, blend)
        obeyed = self.labelled.answers_for(self.candidates) if obey else None
        scores = Scores(
            self.tables,
            self.candidates,
            sigmoid(fields.after_rivals(logits, obeyed)),
            threshold=0.5 if threshold is None else threshold,
            score_others=lambda pairs: sigmoid(fields.signals.of(pairs) @ weights),
        )
        return scores, weights, blend

    def _hold_back(self, scores: Scores, answers: LabelledPairs) -> HeldBack:
        """The scores with look-alikes held apart, as far as the flags and `answers` leave them."""
        if not self.columns:
            return HeldBack(scores)
        if self.saved:
            learnt = self.saved.learnt_rules | self._lookalikes.learn(self.labelled)
        else:
            learnt = self._lookalikes.learn(self._dev | answers)
        return self._lookalikes.hold_back(scores, learnt)

    @cached_property
    def _lookalikes(self) -> Lookalikes:
        links = self.fields.likely_matches() if self.fields else self.candidates[:0]
        return Lookalikes(self.tables, self.columns, links, self.rules)

    @cached_property
    def _model_scores(self) -> Scores:
        """The scores where the model decides alone, or where there is nothing to score."""
        model, tables = self.model, self.tables
        if model is None:
            return Scores(tables, self.candidates, np.empty(0), 0.5, np.zeros_like)
        score = partial(model.score, tables)
        scores = Scores(tables, self.candidates, score(self.candidates), model.threshold, score)
        if tables.single or (model.has_users_threshold and not model.goal):
            return scores
        chosen = threshold_for_candidates(scores, self._dev, model.goal, self.one_to_one)
        return replace(scores, threshold=chosen)

    @cached_property
    def _dev(self) -> LabelledPairs:
        """The model's dev pairs that are among the records."""
        pairs = self.model.dev_pairs() if self.model else []
        return self.lookup.labelled(pairs) if pairs else LabelledPairs.of(self.tables)

    @cached_property
    def _blend(self) -> Blend:
        assert self.model is not None
        return Blend(self.model, self.tables, self.candidates)


def _open_saved(options: Linking, command: str) -> SavedMatcher | None:
    """The matcher that --checkpoint names, if it names one."""
    if options.checkpoint is None or not SavedMatcher.is_in(options.checkpoint):
        return None
    saved = SavedMatcher.read(options.checkpoint)
    if saved.command != command:
        raise PairtuneError(
            f"{options.checkpoint} was saved by `{saved.command}`, so `{command}` cannot use it. "
            "Leave --checkpoint out, or save a matcher with this command."
        )
    return saved


def _with_saved(options: Linking, saved: SavedMatcher | None) -> Linking:
    """The options, with a saved matcher's own in place of those that the user left alone."""
    if saved is None:
        if options.checkpoint is None and not 0 <= (options.threshold or 0) <= 1:
            raise PairtuneError(
                f"--threshold is {options.threshold:g}, but scores are from 0 to 1."
            )
        return options
    stored = saved.model_dump(
        include={"threshold", "candidates", "embedder", "calibrated", "ensemble"}
    )
    usual = Linking()
    unset = {
        name: value
        for name, value in stored.items()
        if getattr(options, name) == getattr(usual, name)
    }
    return replace(options, checkpoint=saved.model, **unset)


def _absolute(name: str) -> str:
    """A folder's absolute path, or else the name as it is."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if name != "none" and folder.is_dir() else name
