"""A few invented pairs for the tests of reading."""

NAMES = ("text_a", "text_b", "label")
ROWS = [
    ("When does the ferry leave?", "What time is the boat?", "1"),
    ("My bike has a flat tyre.", "The library shuts at six.", "0"),
    ("Can I pay by card?", "Do you take cards?", "1"),
    ("The soup is too cold.", "Where can I park?", "0"),
]
UNLABELLED = [(a, b, None) for a, b, _ in ROWS]


def text(rows, separator=",", end="\n"):
    """Rows joined with no quoting at all."""
    return "".join(separator.join(map(str, row)) + end for row in rows)


def headed(rows=ROWS, separator=",", end="\n", names=NAMES):
    return text([names, *rows], separator, end)


def labelled(labels):
    return [(f"First text {n}.", f"Second text {n}.", label) for n, label in enumerate(labels)]
