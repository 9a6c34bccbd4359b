"""Guessing which columns hold the texts and the label, where no flag or schema says."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from pairtune.data import names
from pairtune.data.columns import TEXT_FLAGS, Columns
from pairtune.data.folder import split_named
from pairtune.data.label_sets import says_yes
from pairtune.data.labels import GUESSED
from pairtune.data.layouts.sides import Sides, record_sides
from pairtune.data.names import name_key, name_words, names_aside, names_id
from pairtune.data.recall import known_pair, note_changed_role, settle_known_roles
from pairtune.data.schema import KEYS, TEXTS
from pairtune.utils.errors import PairtuneError

_LABEL_HINT = re.compile("label|score|class|^is ")
_OPINION_HINT = re.compile("sentiment|polarity|stance|verdict")
_ABOUT_LABELLING = re.compile(
    r"\b(user|username|author|date|time|timestamp|year|created|updated|round|batch|version|file"
    r"|filename|url|notes?|remarks?|prediction|predicted|source)\b"
)
_RANKING_HINT = re.compile(r"query|search|\bqid\b|relevan")
_PAIR_SEPARATORS = {"\n": "newline", "\t": "tab", "[SEP]": "'[SEP]'", "||": "'||'"}


class ColumnGuesser:
    """Settles every open role of a table's columns.

    A step only gives roles. It need not report what it passes over: the ledger lists that.
    """

    label_names = [*names.CLASSES, *names.SCORES, "stance", "verdict"]
    partners = names.PARTNERS

    def __init__(self, columns: Columns) -> None:
        self.columns, self.request = columns, columns.request
        self.holds, self.titles, self.keys = columns.holds, columns.titles, columns.keys

    def choose(self) -> Columns:
        """Take each step in turn, from the surest. A step leaves a settled role as it is."""
        columns = self.columns
        settle_known_roles(columns)
        recorded = columns.known.roles()
        missed = [r for r in (*TEXTS, "label") if r in recorded and r not in columns.roles]
        both_texts_are_open = len(columns.open_texts()) == 2

        self.texts_by_name()
        if self.request.kind.several:
            self.labels_in_columns(fewest=2)
        self.label_by_name()
        self.second_text_by_labels()
        self.texts_by_content()
        self.query_by_name()
        self.split_by_name()
        self.labels_in_columns(fewest=3)
        self.label_by_content()
        if both_texts_are_open:
            self.put_premise_first()

        for role in missed:
            note_changed_role(columns, role)
        self._suggest_pair_separator()
        return columns

    def _take(self, role: str, keys: Iterable[str]) -> None:
        """Give an open role the first free column that has one of these names."""
        if role in self.columns.roles:
            return
        free = self.columns.free()
        for key in keys:
            if found := [at for at in free if self.keys[at] == key]:
                self.columns.give(role, [self.columns.one_of(found, f"--{role}_column")], "name")
                return

    # The texts

    def sides(self) -> Sides | None:
        """The columns of each text, if the table has a record on each side."""
        return record_sides(self.columns)

    def is_one_text_in_parts(self, at: int) -> bool:
        """Whether the column holds lists of sentences that make one text, such as evidence."""
        if not self.holds[at].sentence_lists or names.names_candidates(self.titles[at]):
            return False
        always_two = all(isinstance(c, list) and len(c) == 2 for c in self.holds[at].cells)
        is_named_part = self.keys[at] in {*names.FIRST, *names.SECOND} - {*names.SINGLE}
        return is_named_part or not always_two

    def _is_metadata(self, at: int) -> bool:
        """A column such as "source" is a text only if it holds more than a few short values."""
        return names_aside(self.titles[at]) and not self.holds[at].prose

    def texts_by_name(self) -> None:
        """Take the texts from names such as sentence1, left_title or query."""
        columns = self.columns
        if not columns.names:
            return
        if len(columns.open_texts()) == 2 and (sides := self.sides()):
            columns.give("text_a", sides[0], "name")
            columns.give("text_b", sides[1], "name")
        if usual := known_pair(columns):
            # If a flag took one of the two, the other is the other text.
            self._take("text_a", usual)
            self._take("text_b", usual[::-1])
        if columns.roles.get("text_b") == []:
            self._take("text_a", names.SINGLE)
        if columns.open_texts():
            self._texts_by_single_names()

    def _texts_by_single_names(self) -> None:
        """Go by names such as query and passage, which need not come as a pair."""
        usable = [
            self.keys[at]
            for at in self.columns.free()
            if (self.columns.could_be_text(at) and not self._is_metadata(at))
            or (self.holds[at].nested and self.is_one_text_in_parts(at))
        ]
        keys = {key for key in usable if usable.count(key) == 1}
        firsts = [key for key in [*(a for a, _ in names.PAIRS), *names.FIRST] if key in keys]
        seconds = [key for key in [*(b for _, b in names.PAIRS), *names.SECOND] if key in keys]
        partner = self.partners.get(seconds[0]) if seconds else None
        firsts.sort(key=lambda key: (key != partner, key == "text"))
        if len({*firsts, *seconds}) == 1:
            # "sentence" is the second text beside "question", but alone it says nothing of order.
            if firsts and seconds:
                return
            seconds = [key for key in seconds if key not in names.SINGLE]
        self._take("text_a", firsts)
        self._take("text_b", seconds)

    def second_text_by_labels(self) -> None:
        """Take a short column, such as an aspect, as the second text if the labels depend on it.

        That shows where one text has different labels under different values of the column.
        """
        columns = self.columns
        texts = [*columns.roles.get("text_a", ()), *columns.spare_texts()]
        if "text_b" in columns.roles or len(texts) != 1 or not self.request.needs_labels:
            return
        text = texts[0]
        others = [at for at in columns.free() if at != text]
        labels = columns.roles.get("label")
        if labels is None:
            labels = self._likeliest_labels([at for at in others if self.could_be_label(at)])
        readings = [
            (second, label)
            for second in filter(self._could_be_aspect, others)
            for label in labels
            if second != label and self._explains_labels(text, second, label)
        ]
        if not readings:
            return
        # The evidence is the same either way round, but labels are fewer than aspects.
        fewest = min(len(self.holds[label].keys) for _, label in readings)
        readings = [each for each in readings if len(self.holds[each[1]].keys) == fewest]
        if len(readings) > 1:
            raise self._rival_second_texts(text, readings)
        second, label = readings[0]
        columns.give("text_a", [text], "content")
        columns.give("text_b", [second], "content")
        columns.give("label", [label], "content")
        columns.notes.append(
            f"{columns.listed([second])} is the second text, since a text's label changes with it. "
            "To leave it out: --single_text"
        )

    def _could_be_aspect(self, at: int) -> bool:
        """Whether a column could say what is judged. Who judged it, and when, are no part of it."""
        title, holds = self.titles[at], self.holds[at]
        if names.names_annotator(title) or _ABOUT_LABELLING.search(name_words(title)):
            return False
        if self.keys[at] in self.label_names or holds.splits or (holds.codes and not holds.classes):
            return False
        return self.columns.could_be_text(at)

    def _explains_labels(self, text: int, second: int, label: int) -> bool:
        """Whether texts have several labels, and hardly any has two under one value of `second`."""
        labels: dict[str, dict[str, set[str]]] = {}
        cells = (self.holds[at].texts for at in (text, second, label))
        for each, aspect, answer in zip(*cells, strict=True):
            if each and answer:
                labels.setdefault(each, {}).setdefault(aspect, set()).add(answer.casefold())
        mixed = [sets for sets in labels.values() if len(set().union(*sets.values())) > 1]
        explained = sum(all(len(each) == 1 for each in sets.values()) for sets in mixed)
        # A few such texts in a large file are copies that were labelled differently.
        return explained >= max(1, 0.02 * len(labels), 0.8 * len(mixed))

    def _rival_second_texts(self, text: int, readings: list[tuple[int, int]]) -> PairtuneError:
        flag = self.columns.as_flag
        choices = [
            f"--text_a_column {flag(text)} --text_b_column {flag(second)} "
            f"--label_column {flag(label)}"
            for second, label in readings[:4]
        ]
        return PairtuneError(
            f"{self.columns.source}: the same text has different labels, and more than one column "
            f"could be why. Choose with {', or '.join(choices)}, or --single_text."
        )

    def texts_by_content(self) -> None:
        """Take the open texts from the columns of prose, or refuse if that is not clear."""
        columns, holds = self.columns, self.holds
        roles = columns.open_texts()
        if not roles:
            return
        usable = [at for at in columns.free() if columns.could_be_text(at)]
        if any(key in names.HALVES or key == "text" for key in self.keys):
            usable = [at for at in usable if not names_aside(self.titles[at])]
        prose = [at for at in usable if holds[at].prose]
        # An answer may be "yes" or "4", once another column is known to be the label.
        if roles == ["text_b"] and "label" in columns.roles and not prose:
            self._take("text_b", ["answer", "response"])
            if "text_b" in columns.roles:
                return
        if len(prose) > len(roles):
            prose = self._likeliest_texts(prose, len(roles))
        texts = [*columns.roles.get("text_a", ()), *prose]
        if "text_b" in roles and len(texts) <= 1 and self._take_single_text(texts or usable):
            return

        lists = [at for at in columns.free() if holds[at].nested and self.is_one_text_in_parts(at)]
        if len(prose) + len(lists) == len(roles):
            prose += lists
        words = self._one_word_texts(usable)
        found = sorted([*prose, *words][: len(roles)])
        has_label = "label" in columns.roles or len(columns.free()) > len(found)
        # Repeated words may be queries, but not if they are all that is left for a missing text.
        may_repeat = has_label and (len(roles) == 2 or not columns.names)
        is_unfit = any(
            (holds[at].classes and not may_repeat) or (holds[at].codes and texts)
            for at in found
            if at in words
        )
        if len(found) < len(roles) or is_unfit:
            raise self._no_text(roles[-1] if found else roles[0])
        for role, at in zip(roles, found, strict=True):
            columns.give(role, [at], "content")

    def _take_single_text(self, candidates: list[int]) -> bool:
        """Read single texts if just one column has a name such as "review"."""
        named = [at for at in candidates if self.keys[at] in names.SINGLE]
        known = self.columns.known
        if len(named) != 1 or known.text_b or known.pair_separator:
            return False
        self.columns.give("text_a", named, "name")
        self.columns.give("text_b", [], "name")
        return True

    def _one_word_texts(self, usable: list[int]) -> list[int]:
        """The columns of single words that could be texts: first those that repeat least."""
        holds, is_wide = self.holds, self.columns.width > 3

        def unlikeliness(at: int) -> tuple[bool, bool, bool]:
            has_spaces = any(" " in key for key in holds[at].keys)
            return holds[at].codes, not has_spaces, holds[at].classes

        words = [at for at in usable if not (holds[at].prose or self._is_metadata(at))]
        return sorted((at for at in words if not (holds[at].codes and is_wide)), key=unlikeliness)

    def _likeliest_texts(self, prose: list[int], wanted: int) -> list[int]:
        """Those of the columns that are plainly more like texts than the rest."""
        columns = self.columns
        kept = [at for at in prose if not names_aside(self.titles[at])]
        long = [at for at in kept if not self.holds[at].short]
        if len(kept) == wanted:
            return kept
        if len(long) == wanted:
            return long
        if columns.width == 3 and self.holds[2].short and wanted == 2:
            return [0, 1]
        flags = "--text_a_column" if columns.roles.get("text_b") == [] else TEXT_FLAGS
        example = " ".join(
            f"--{role}_column {columns.as_flag(at)}"
            for role, at in zip(columns.open_texts(), prose, strict=False)
        )
        raise PairtuneError(
            f"{columns.source}: {columns.listed(prose)} all hold text, and nothing says which to "
            f"read. Choose with {flags}, by name or by position, as in {example}."
        )

    def _no_text(self, role: str) -> PairtuneError:
        columns = self.columns
        fix = f"Pass {TEXT_FLAGS}, or --single_text if each row has one text."
        if columns.width == 1:
            fix = "Pass --separator if it should have more, or --single_text if not."
        elif any(map(names_id, self.titles)):
            fix += " If ids point to texts in other files, pass --table_a and --table_b."
        has = columns.listed(range(columns.width))
        return PairtuneError(f"{columns.source} has no column for {role}. It has {has}. {fix}")

    def put_premise_first(self) -> None:
        """Order the texts as an NLI model expects: the evidence, then the claim.

        A ranker's query stays first, be it a claim.
        """
        columns = self.columns
        first, second = columns.roles["text_a"], columns.roles["text_b"]
        is_ranking = self.request.kind.by_query or columns.known.ranking or self.implies_ranking()
        if is_ranking or len(first) != 1 or len(second) != 1:
            return
        a, b = self.titles[first[0]], self.titles[second[0]]
        claim_is_first = names.names_hypothesis(a) and not names.names_hypothesis(b)
        if names.names_query(a) or names.names_premise(a) or names.names_background(a):
            evidence_is_second = False
        else:
            is_evidence = names.names_premise(b) or names.names_background(b)
            evidence_is_second = is_evidence and not names.names_hypothesis(b)
        if claim_is_first or evidence_is_second:
            columns.roles["text_a"], columns.roles["text_b"] = second, first

    def _suggest_pair_separator(self) -> None:
        columns = self.columns
        if columns.roles["text_b"] or columns.pair_separator or columns.options.single_text:
            return
        cells = self.holds[columns.roles["text_a"][0]].texts
        for mark, flag in _PAIR_SEPARATORS.items():
            if sum(cell.count(mark) == 1 for cell in cells) >= 0.9 * len(cells):
                columns.notes.append(
                    f"Each text has two parts. If they are a pair: --pair_separator {flag}"
                )

    # The keys

    def query_by_name(self) -> None:
        """Take a column such as query_id as the rows' queries."""
        columns = self.columns
        texts = self.holds[columns.roles["text_a"][0]]
        for at in columns.free():
            ids = self.holds[at]
            if self.keys[at] not in names.QUERY_IDS or ids.nested:
                continue
            # Ids that never repeat while the queries do are the rows' ids.
            if len(ids.keys) < len(ids.values) or len(texts.keys) >= len(ids.keys) / 2:
                columns.give("query", [at], "name")

    def split_by_name(self) -> None:
        """Take a column that is named so, and says train or test, as the rows' splits."""
        for at in self.columns.free():
            if names.names_split(self.titles[at]) and self.holds[at].splits:
                self.columns.give("split", [at], "name")

    def implies_ranking(self) -> bool:
        """Whether queries repeat, each with texts of several grades."""
        columns = self.columns
        first, label = columns.roles["text_a"][0], columns.at("label")
        if label is None or not columns.roles["text_b"] or not self.holds[label].grades:
            return False
        query = columns.at("query")
        query = first if query is None else query
        # Questions and topics repeat in other tasks too, such as marking answers.
        signs = " ".join(self.keys[at] for at in (first, query, label))
        is_symmetric = self.keys[first] in names.HALVES - {"texta"}
        is_query = bool(_RANKING_HINT.search(signs)) and not is_symmetric
        return is_query and len(self.holds[query].keys) <= len(self.holds[query].values) / 2

    # The label

    def label_by_name(self) -> None:
        """Take the label from a name such as label or score."""
        columns, holds = self.columns, self.holds
        if "label" in columns.roles:
            return
        usual = self.label_names
        if self.request.kind.scale:
            usual = [*names.SCORES, *usual]
        named = [at for at in columns.free() if self.keys[at] in usual]
        found = [at for at in named if not holds[at].prose or "label" in self.keys[at]]
        # An empty column gives way to one that is filled in.
        found.sort(key=lambda at: (not holds[at].values, usual.index(self.keys[at])))
        if found and self.request.needs_labels:
            self._take("label", [self.keys[found[0]]])
        elif found:
            columns.give("label", found[:1], "name")

    def labels_in_columns(self, fewest: int) -> None:
        """Take columns of 0 and 1 as a label each, if there are so many and none stands out."""
        columns, kind = self.columns, self.request.kind
        if "label" in columns.roles or not self.request.needs_labels:
            return
        found = [at for at in self._label_candidates() if self._is_yes_or_no(at)]
        if not kind.several:
            words = [name_words(self.titles[at]) for at in found]
            one_is_named = sum(bool(_LABEL_HINT.search(each)) for each in words) == 1
            # Columns such as vote_1 and vote_2 are several people's answers to one question.
            are_votes = len({re.sub(r"\d+", "", each) for each in words}) == 1 and columns.names
            if kind != GUESSED or columns.known.label or one_is_named or are_votes:
                return
        if len(found) >= fewest:
            columns.give("label", found, "content")

    def _is_yes_or_no(self, at: int) -> bool:
        title, holds = self.titles[at], self.holds[at]
        if names_id(title) or names.names_annotator(title) or not holds.values:
            return False
        return None not in map(says_yes, holds.keys)

    def label_by_content(self) -> None:
        """Take the column of classes or scores as the label, or refuse if there are several."""
        columns = self.columns
        if "label" in columns.roles or not self.request.needs_labels:
            columns.give("label", [], "content")
            return
        found = [at for at in self._label_candidates() if self.could_be_label(at)]
        found = self._likeliest_labels(found)
        if len(found) > 1:
            choices = " or ".join(f"--label_column {columns.as_flag(at)}" for at in found[:4])
            if all(map(self._is_yes_or_no, found)):
                choices += ", or --task multilabel if each is a label of its own"
            raise PairtuneError(
                f"{columns.source}: the label could be any of {columns.listed(found)}. Choose "
                f"with {choices}, or pass --label_column none."
            )
        columns.give("label", found, "content")

    def _label_candidates(self) -> list[int]:
        columns, known = self.columns, self.columns.known
        # A named split has new columns, such as a genre, more often than a renamed label.
        has_names = columns.names and known.text_a and known.text_a.names
        is_other_shape = columns.width != known.width or not known.label
        if self.request.is_other_split and has_names and is_other_shape:
            return []
        passed_over = set(map(name_key, known.passed_over))
        keys = {at for role in KEYS for at in columns.roles.get(role, ())}
        free = [at for at in columns.free() if at not in keys]
        return [at for at in free if columns.full_keys[at] not in passed_over]

    def _likeliest_labels(self, found: list[int]) -> list[int]:
        """Narrow the candidates down by each sign in turn, as long as that leaves any."""
        hinted = [at for at in found if _LABEL_HINT.search(name_words(self.titles[at]))]
        found = hinted or found
        found = [at for at in found if self.holds[at].usual_labels] or found
        return [at for at in found if not self.holds[at].counts_rows] or found

    def could_be_label(self, at: int) -> bool:
        """Whether a column holds numbers or a few repeated values, and is not named otherwise."""
        holds, title = self.holds[at], self.titles[at]
        # A topic or a language may well be what a single text is labelled with.
        is_pair = self.columns.roles.get("text_b") or self.columns.pair_separator
        if is_pair and self.describes_the_pair(at):
            return False
        if names_id(title) or names_aside(title) or not holds.values or holds.serial:
            return False
        if at == 0 and holds.counts_rows and (len(holds.values) > 2 or self.columns.names):
            return False
        are_few_words = len(holds.values) < 20 and holds.short and not holds.codes
        repeats = len(holds.keys) <= len(holds.values) / 5
        return bool(holds.numbers or holds.classes or are_few_words or repeats)

    def describes_the_pair(self, at: int) -> bool:
        """Whether the column says where a pair is from, and not how its two texts relate."""
        holds, title = self.holds[at], self.titles[at]
        if names.names_trait(title) or holds.splits:
            return True
        words = name_words(title)
        if _LABEL_HINT.search(words) or _OPINION_HINT.search(words) or holds.label_words:
            return False
        if names.names_language(title) or names.names_annotator(title) or holds.languages:
            return True
        # Test files often come without labels, so there a column of words needs a sign.
        is_test = split_named(PurePath(self.columns.source).name) == "test"
        has_usual_names = self.columns.chosen_by["text_a"] == "name"
        return is_test and has_usual_names and not holds.numeric and not self.columns.known.label
