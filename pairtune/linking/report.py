"""What `match` and `dedupe` say of their result, and the files that they write beside it."""

import shlex
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pairtune.data.rows_result import Rows
from pairtune.data.table import shown
from pairtune.data.writers import open_writer
from pairtune.linking.clusters import Clusters
from pairtune.linking.columns import ColumnPair
from pairtune.linking.matcher import Matcher
from pairtune.linking.matches import Matches
from pairtune.linking.questions import QuestionTable, choose_questions
from pairtune.linking.settings import Destinations
from pairtune.tasks.decisions import in_words, precision_and_recall
from pairtune.utils.console import table
from pairtune.utils.log import logger
from pairtune.utils.result import Result, Summary
from pairtune.utils.wording import count, printable

if TYPE_CHECKING:
    import pandas as pd

_SURE = 0.9


class Report:
    """The facts and the lines of text that go with a result. Each is measured on that result."""

    def __init__(self, matcher: Matcher, links: Matches | Clusters, headline: str) -> None:
        self._matcher, self._links = matcher, links
        self.lines = [headline]
        self.facts: dict[str, Any] = {
            "threshold": links.threshold,
            "candidates": len(matcher.candidates),
            "scored_pairs": matcher.model.calls if matcher.model else 0,
            "labelled": {},
        }
        if matcher.fields:
            self._add_columns()
        if matcher.model:
            self._add_model()
        self._add_trust()
        self._add_held_back()

    def deliver(
        self, places: Destinations, columns: list[str], chunks: Callable[[], Iterator[list]]
    ) -> Result:
        """Write what was asked for, and return the command's result. `chunks` makes its rows."""
        matcher = self._matcher
        if places.output:
            with open_writer(places.output, columns) as writer:
                for rows in chunks():
                    writer.write(rows)
            self._wrote("output", f"Wrote {places.output}.", places.output)
        if places.questions:
            top = matcher.options.top
            questions = choose_questions(matcher.scores, matcher.labelled, matcher.draw, top)
            names = matcher.tables.left.rows.fields.keys() & matcher.tables.right.rows.fields
            alike = [ColumnPair(a=n, b=n) for n in matcher.tables.left.rows.fields if n in names]
            table = QuestionTable(matcher.tables, matcher.columns or alike)
            table.write(places.questions, questions)
            files = ",".join([*matcher.options.label_files(), str(places.questions)])
            line = (
                f"Wrote {count(len(questions), 'question')} to {places.questions}. Under label, "
                "put 1 for the same thing and 0 for different ones. Then run again with "
                f"--labels {files}"
            )
            self._wrote("questions", line, places.questions)
        if places.save:
            matcher.to_saved().write(places.save)
            line = f"Saved the matcher. To apply it to other tables: --checkpoint {places.save}"
            self._wrote("saved", line, places.save)

        text = "\n".join(self.lines)
        if places.output is None:
            return Rows(columns, chunks(), key="records", facts=self.facts, summary=text)

        def frame() -> "pd.DataFrame":
            import pandas as pd

            return pd.DataFrame([row for rows in chunks() for row in rows], columns=columns)

        return Summary(self.facts, text, frame=frame, footer=text)

    def _wrote(self, key: str, line: str, path: object) -> None:
        self.facts[key] = str(path)
        self.lines.append(line)

    def _add_columns(self) -> None:
        """What each column counted for, and which were not compared."""
        matcher = self._matcher
        assert matcher.fields is not None
        effects = matcher.fields.column_effects(matcher.weights, self._links.pairs)
        self.facts["columns"] = effects
        rows = [["column", "links that agree", "weight"]]
        for column, effect in zip(matcher.columns, effects, strict=True):
            figures = ["-", "-"]
            if effect["weight"] is not None:
                figures = [f"{effect['agree']:.0%}", f"{effect['weight']:.1f}"]
            rows.append([str(column), *figures])
        self.lines.append(table(rows))
        sides = {
            matcher.tables.left: {column.a for column in matcher.columns},
            matcher.tables.right: {column.b for column in matcher.columns},
        }
        for side, paired in sides.items():
            others = ", ".join(name for name in side.rows.fields if name not in paired)
            if others:
                self.lines.append(f"Not compared as columns, in {side.rows.source}: {others}.")

    def _add_model(self) -> None:
        """The result on the model's labelled pairs, and whether it keeps the model's goal."""
        matcher, model = self._matcher, self._matcher.model
        assert model is not None
        if matcher.fields:
            self.lines.append(f"The model read {count(model.calls, 'pair')}, to settle doubts.")
        for name, rows in model.labelled_splits.items():
            scores = self._measure(rows)
            if scores:
                self.facts["labelled"][name] = scores
                self.lines.append(
                    f"On {scores['pairs']:,} labelled pairs of {name}: the candidates' recall is "
                    f"{scores['candidate_recall']:.1%}; {in_words(scores)}, f1 {scores['f1']:.4f}."
                )
        measured, data_dir = self.facts["labelled"], matcher.options.data_dir
        if data_dir is not None and not measured:
            logger.warning(
                f"No labelled match of {data_dir} has both its texts among these records."
            )
        if not model.goal:
            return
        metric, least = model.goal
        goal = f"The model's goal is a {metric} of {least:g}"
        held_out = {name: scores[metric] for name, scores in measured.items() if name != "train"}
        short = [f"{value:.4f} on {name}" for name, value in held_out.items() if not value >= least]
        if short:
            self.lines.append(f"{goal}, and this result falls short: {', '.join(short)}.")
        elif not held_out:
            self.lines.append(f"{goal}, but no labelled pair shows whether these tables reach it.")

    def _measure(self, rows: list[tuple[str, str, bool]]) -> dict[str, Any] | None:
        """Scores on those of the distinct labelled pairs whose texts are among the records."""
        matcher, tables = self._matcher, self._matcher.tables
        found = [(matcher.lookup.find(a, b), label) for a, b, label in dict.fromkeys(rows)]
        found = [(pairs, label) for pairs, label in found if pairs]
        truth = np.array([label for _, label in found], bool)
        if not truth.any():
            return None
        pairs = np.array([pair for pairs, _ in found for pair in pairs])
        owners = np.repeat(np.arange(len(found)), [len(pairs) for pairs, _ in found])
        if tables.single:
            pairs = np.sort(pairs, axis=1)
        is_candidate = np.isin(tables.numbers(pairs), tables.numbers(matcher.candidates))
        is_linked = self._links.are_linked(pairs)
        offered = np.bincount(owners, is_candidate | is_linked) > 0
        linked = np.bincount(owners, is_linked) > 0
        return {
            "pairs": len(truth),
            "candidate_recall": float(offered[truth].mean()),
            **precision_and_recall(linked, truth),
            "f1": float(2 * (linked & truth).sum() / (linked.sum() + truth.sum())),
        }

    def _add_held_back(self) -> None:
        """The look-alikes that were kept apart, and the question that would settle the most."""
        held, tables = self._matcher.held, self._matcher.tables
        self.facts["held_back"], self.facts["question"] = held.links, None
        if held.links:
            self.lines.append(f"Alike, but kept apart: {count(held.links, 'pair')}.")
        if held.question is None:
            return
        columns, (a, b) = held.question.columns, held.question.example
        rows = tables.left.first_rows[a], tables.right.first_rows[b]
        left, right = tables.left.rows, tables.right.rows
        names = [column.a for column in columns]
        self.facts["question"] = {"columns": names, "pairs": held.question.links}
        if tables.single:
            rows = min(rows), max(rows)
            places = f"{left.unit}s {left.lines[rows[0]]} and {left.lines[rows[1]]}"
        else:
            places = f"{left.unit} {left.lines[rows[0]]} of A and {right.lines[rows[1]]} of B"
        cells = ", ".join(
            f"{shown(left.fields[c.a][rows[0]])} and {shown(right.fields[c.b][rows[1]])}"
            for c in columns
        )
        options = self._matcher.options

        def flag(name: str) -> str:
            given = [getattr(options, name)] if getattr(options, name) else []
            return f"--{name} {shlex.quote(','.join([*given, *names]))}"

        self.lines.append(
            f"Are rows that differ only in {' and '.join(map(printable, names))} the same thing? "
            f"That holds back {count(held.question.links, 'pair')}, such as {places}: {cells}.\n"
            f"  Yes: {flag('may_differ')}\n  No:  {flag('must_agree')}"
        )

    def _add_trust(self) -> None:
        """How far the result can be trusted, and what would show more."""
        matcher, values = self._matcher, self._links.values
        if matcher.fields and len(values):
            doubtful = int((values < _SURE).sum())
            self.facts["doubtful"] = doubtful
            line = f"Doubtful links, with a score under {_SURE}: {doubtful:,} of {len(values):,}."
            if doubtful > len(values) / 2:
                line += " The fields do not tell these records apart well, so read them before use."
            self.lines.append(line)
        estimate = matcher.estimate(self._links)
        self.facts["answers"], self.facts["estimate"] = len(matcher.labelled), estimate
        if len(matcher.labelled):
            self.lines.append(f"Labelled pairs that it obeys: {len(matcher.labelled):,}.")
        if estimate:
            self.lines.append(
                f"Estimated among the candidates, from {estimate['pairs']} answers that were drawn "
                f"at random: {in_words(estimate)}."
            )
        elif not self.facts["labelled"]:
            self.lines.append(
                "Precision and recall are unknown, since no random draw of pairs has been checked. "
                "To measure and improve them, answer --questions FILE."
            )
