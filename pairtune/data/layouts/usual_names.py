"""The commonest convention: columns that are named sentence1, query, label and the like."""

from collections.abc import Iterable

from pairtune.data import names
from pairtune.data.columns import Columns


def take(columns: Columns, role: str, keys: Iterable[str]) -> None:
    """Give an open role the first candidate that has one of these names."""
    if role in columns.roles:
        return
    candidates = columns.candidates()
    for key in keys:
        if found := [at for at in candidates if columns.keys[at] == key]:
            columns.give(role, [columns.one_of(found, f"--{role}_column")], "name")
            return


def give_texts(columns: Columns) -> None:
    """Give the texts the columns with names such as sentence1 and sentence2, or query."""
    if usual := columns.usual_pair():
        # If a flag took one of the two, the other is the other text.
        take(columns, "text_a", usual)
        take(columns, "text_b", usual[::-1])
    if columns.roles.get("text_b") == []:
        take(columns, "text_a", names.SINGLE)
    if columns.open_texts():
        _give_texts_one_by_one(columns)


def _give_texts_one_by_one(columns: Columns) -> None:
    """Go by names such as query and passage, which need not come as a pair."""
    usable = [
        columns.keys[at]
        for at in columns.candidates()
        if (columns.could_be_text(at) and not columns.is_aside(at)) or columns.is_text_in_parts(at)
    ]
    keys = {key for key in usable if usable.count(key) == 1}
    firsts = [key for key in [*(a for a, _ in names.PAIRS), *names.FIRST] if key in keys]
    seconds = [key for key in [*(b for _, b in names.PAIRS), *names.SECOND] if key in keys]
    has_partners = seconds and not columns.known.by_names_alone
    partner = names.PARTNERS.get(seconds[0]) if has_partners else None
    firsts.sort(key=lambda key: (key != partner, key == "text"))
    if len({*firsts, *seconds}) == 1:
        # "sentence" is the second text beside "question", but alone it says nothing of order.
        if firsts and seconds:
            return
        seconds = [key for key in seconds if key not in names.SINGLE]
    take(columns, "text_a", firsts)
    take(columns, "text_b", seconds)


def give_label(columns: Columns) -> None:
    """Give the label the column with a name such as label or score."""
    if "label" in columns.roles:
        return
    holds, keys = columns.holds, columns.keys
    usual = [*names.CLASSES, *names.SCORES, *names.OPINIONS]
    if columns.request.kind.scale:
        usual = [*names.SCORES, *usual]
    named = [at for at in columns.candidates() if keys[at] in usual]
    found = [at for at in named if not holds[at].prose or "label" in keys[at]]
    # An empty column gives way to one that is filled in.
    found.sort(key=lambda at: (not holds[at].values, usual.index(keys[at])))
    if found and columns.request.needs_labels:
        take(columns, "label", [keys[found[0]]])
    elif found:
        columns.give("label", found[:1], "name")


def give_keys(columns: Columns) -> None:
    """Give the query a column such as query_id, and the split one that says train or test."""
    texts = columns.holds[columns.roles["text_a"][0]]
    for at in columns.free():
        holds = columns.holds[at]
        if columns.keys[at] in names.QUERY_IDS and not holds.nested:
            # Ids that never repeat while the queries do are the rows' ids.
            if len(holds.keys) < len(holds.values) or len(texts.keys) >= len(holds.keys) / 2:
                columns.give("query", [at], "name")
        elif names.names_split(columns.titles[at]) and holds.splits:
            columns.give("split", [] if columns.known.by_names_alone else [at], "name")


def put_premise_first(columns: Columns) -> None:
    """Order the texts as an NLI model expects: the evidence, and then the claim."""
    first, second = columns.roles["text_a"], columns.roles["text_b"]
    if len(first) != 1 or len(second) != 1:
        return
    a, b = columns.titles[first[0]], columns.titles[second[0]]
    claim_is_first = names.names_hypothesis(a) and not names.names_hypothesis(b)
    if names.names_query(a) or names.names_premise(a) or names.names_background(a):
        evidence_is_second = False
    else:
        is_evidence = names.names_premise(b) or names.names_background(b)
        evidence_is_second = is_evidence and not names.names_hypothesis(b)
    if claim_is_first or evidence_is_second:
        columns.roles["text_a"], columns.roles["text_b"] = second, first
