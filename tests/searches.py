"""A made-up search in BEIR's layout. The relevant passages are those with a fruit."""

import json
import random

from tiny import TOPICS

FRUITS, VEHICLES, COLOURS = TOPICS


def write_search(folder, sizes=(40, 16, 16)):
    """Each query has four passages with its code. BM25 cannot tell which of them is relevant."""
    rng, corpus, queries = random.Random(0), [], []
    (folder / "qrels").mkdir(parents=True)
    for split, size in zip(("train", "dev", "test"), sizes, strict=False):
        lines = ["query-id\tcorpus-id\tscore"]
        for number in range(len(queries), len(queries) + size):
            queries.append({"_id": f"q{number}", "text": f"what is the code{number} bus"})
            right = rng.randrange(4)
            for place in range(4):
                words = rng.choices(FRUITS if place == right else COLOURS, k=rng.randint(2, 9))
                text = f"the code{number} and {' '.join(words)}"
                corpus.append({"_id": f"d{number}-{place}", "title": "", "text": text})
            lines.append(f"q{number}\td{number}-{right}\t2")
            if number % 5 == 0:  # One that no search for these words can find.
                corpus.append({"_id": f"far{number}", "title": "", "text": f"the pear no{number}"})
                lines.append(f"q{number}\tfar{number}\t1")
        (folder / f"qrels/{split}.tsv").write_text("\n".join(lines) + "\n")
    for number in range(20):  # Every query has the word bus, so these fill its list.
        text = f"the bus and {' '.join(rng.choices(COLOURS, k=rng.randint(5, 9)))}"
        corpus.append({"_id": f"bus{number}", "title": "", "text": text})
    for name, rows in (("corpus", corpus), ("queries", queries)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder
