"""The one inference, from a table's first rows to the role of each column.

It acts on three things, in this order: a flag or a stored schema, a convention that it knows by
name, and a sole candidate. Whatever is still open goes into one refusal, with the flags for it.
It reads no file itself, and tells the user nothing: its notes are part of its result.
"""

from collections.abc import Callable

from pairtune.data import names, recall, sole
from pairtune.data.columns import Columns
from pairtune.data.labels import GUESSED
from pairtune.data.layouts import (
    argilla,
    aspect,
    doccano,
    flag_embedding,
    ids,
    label_columns,
    label_studio,
    nested,
    probabilities,
    prodigy,
    reference,
    search_scores,
    sentence_transformers,
    sides,
    two_rows,
    usual_names,
    word_lists,
    word_rows,
)
from pairtune.data.layouts.base import Layout
from pairtune.data.lookup import Neighbours
from pairtune.utils.errors import PairtuneError

Recognise = Callable[[Columns], Layout | None]

EXPORTS: list[Recognise] = [
    label_studio.recognise,
    argilla.recognise,
    prodigy.recognise,
    doccano.recognise,
    two_rows.recognise,
]
"""The layouts that are known by a tool's own structure."""
SHAPES: list[Recognise] = [
    flag_embedding.recognise,
    sentence_transformers.recognise,
    word_rows.recognise,
    word_lists.recognise,
]
"""The layouts whose rows are not one pair of plain texts each."""

_PAIR_SEPARATORS = {"\n": "newline", "\t": "tab", "[SEP]": "'[SEP]'", "||": "'||'"}


def infer(columns: Columns, neighbours: Neighbours) -> Layout:
    """The table's layout, with every role settled. `neighbours` are the files beside it."""
    layout = _recognise(columns, neighbours)
    columns = layout.columns
    probabilities.prefer_plain_label(columns)
    recall.give_told_roles(columns)
    soft_labels = probabilities.set_aside(columns)
    first_is_open = "text_a" in columns.open_texts()
    order_is_open = len(columns.open_texts()) == 2

    if not columns.known.by_names_alone:
        sides.give_texts(columns)
        reference.give_texts(columns)
    usual_names.give_texts(columns)
    if columns.request.kind.several:
        label_columns.give_label(columns, fewest=2)
    usual_names.give_label(columns)
    if not (columns.known.by_names_alone or columns.known.text_a):
        aspect.give_roles(columns)

    sole.give_texts(columns)
    if not columns.open_texts():
        usual_names.give_keys(columns)
    label_columns.give_label(columns, fewest=3)
    probabilities.give_label(columns, soft_labels)
    sole.give_label(columns)
    layout.soft_labels = probabilities.are_soft_labels(columns)

    if first_is_open and not columns.known.by_names_alone:
        reference.ask_if_passed_over(columns)

    if not columns.open_texts():
        layout.ranking = (
            layout.ranking or _has_graded_queries(columns) or ids.are_judgements(layout)
        )
        # A ranker's query stays first, be it a claim.
        is_ranking = layout.ranking or columns.request.kind.by_query or columns.known.ranking
        if order_is_open and not (is_ranking or columns.known.by_names_alone):
            usual_names.put_premise_first(columns)
    recall.require_trained_texts(columns, looked_up=layout.lookups)
    _refuse_what_is_open(columns)
    if not layout.soft_labels:
        search_scores.give_score(columns, _is_ranking(layout))
    _suggest_pair_separator(columns)
    return layout


def _recognise(columns: Columns, neighbours: Neighbours) -> Layout:
    """The first layout that the table follows, or else the table as it is."""
    known = columns.known
    layouts = EXPORTS + SHAPES
    if known.by_names_alone:
        layouts = []
    elif columns.request.schema_of == "run" and known.text_a and not known.layout:
        layouts = SHAPES  # A run's plain table stays one, whatever tools have become known since.
    elif known.per_word and known.layout:
        layouts.insert(0, word_lists.recognise)  # A tagger's answers keep the export's columns.
    for recognise in layouts:
        if layout := recognise(columns):
            return layout
    return ids.recognise(columns, neighbours) or nested.recognise(columns) or Layout(columns)


def _has_graded_queries(columns: Columns) -> bool:
    """Whether queries repeat, each with texts of several grades."""
    first, label = columns.roles["text_a"][0], columns.at("label")
    if label is None or not columns.roles["text_b"] or not columns.holds[label].grades:
        return False
    query = columns.at("query")
    query = first if query is None else query
    # Questions and topics repeat in other tasks too, such as marking answers.
    is_search = any(names.names_search(columns.titles[at]) for at in (first, query, label))
    is_symmetric = columns.keys[first] in names.HALVES - {"texta"}
    return is_search and not is_symmetric and columns.holds[query].repeats


def _is_ranking(layout: Layout) -> bool:
    """Whether the task is ranking, before any column of a search's scores says so."""
    request = layout.columns.request
    was_ranking = request.schema.ranking and request.schema_of != "model"
    has_signs = layout.ranking or was_ranking or request.options.implies_ranking
    return request.kind.by_query or (request.kind == GUESSED and has_signs and not layout.per_word)


def _refuse_what_is_open(columns: Columns) -> None:
    """Stop if anything is unclear, and name all of it."""
    if not columns.questions:
        return
    texts = columns.text_columns()
    settled = f" The texts so far: {columns.listed(texts)}." if texts else ""
    raise PairtuneError("\n".join(columns.questions) + settled)


def _suggest_pair_separator(columns: Columns) -> None:
    if columns.roles["text_b"] or columns.pair_separator or columns.options.single_text:
        return
    cells = columns.holds[columns.roles["text_a"][0]].texts
    for mark, flag in _PAIR_SEPARATORS.items():
        if sum(cell.count(mark) == 1 for cell in cells) >= 0.9 * len(cells):
            columns.notes.append(
                f"Each text has two parts. If they are a pair: --pair_separator {flag}"
            )
