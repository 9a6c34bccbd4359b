"""`suspects`: training rows whose labels a model that never saw them disputes."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from pairtune.commands.usage import Usage
from pairtune.config import Config, Training, settle
from pairtune.data.pairs import Pairs
from pairtune.data.read import with_tables
from pairtune.data.writers import open_writer, output_path
from pairtune.utils.log import logger
from pairtune.utils.result import Summary
from pairtune.utils.settings import Count, in_force, settings
from pairtune.utils.wording import printable

if TYPE_CHECKING:
    import pandas as pd


@settings
class Settings(Training):
    """Rank the training rows whose labels are most likely wrong."""

    folds: Annotated[int, Field(ge=2, le=20)] = 4
    """Models to train; each judges the rows that it did not see."""
    top: Count = 20
    """Rows to print."""
    output: str | Path | None = None
    """Also write every row, most suspect first, to this .csv, .tsv, .jsonl or .xlsx file."""
    overwrite: bool = False
    """Replace the output if it exists."""


USAGE = Usage(
    "pairtune suspects --data_dir my_data --output suspects.csv",
    {
        "Data and result": ("data_dir", "output", "top", "overwrite"),
        "If the columns are not found": ("text_a_column", "text_b_column", "label_column"),
        "The models that judge": ("task", "folds", "preset", "model", "epochs", "device"),
    },
)


def suspects(
    data_dir: Any = None, *, config: Config | str | PathLike[str] | None = None, **settings: Any
) -> Summary:
    """Rank the training rows by how strongly out-of-fold predictions dispute their labels."""
    options, data = settle(Settings, data_dir, config, settings)
    path = None
    if options.output is not None:
        named = data.values() if isinstance(data, dict) else ()
        inputs = with_tables([options.data_dir, *named], options)
        path = output_path(options.output, overwrite=options.overwrite, inputs=inputs)

    from pairtune.training.on_device import on_device
    from pairtune.training.suspects import doubt_labels

    with in_force(options):
        pairs, predictions, doubts, leads = on_device(doubt_labels, options, data)
    rows = [
        {
            "line": int(pairs.lines[row]),
            "label": pairs.labels[row],
            "prediction": predictions[row],
            "doubt": float(doubts[row]),
            "text_a": pairs.text_a[row],
            "text_b": pairs.text_b and pairs.text_b[row],
        }
        for row in np.argsort(-doubts, kind="stable")
    ]
    if path and leads:
        with open_writer(path, list(rows[0])) as writer:
            writer.write([list(row.values()) for row in rows])
        logger.info(f"All {len(rows):,} rows are in {path}, most suspect first.")
    facts = {"source": pairs.source, "rows": rows}
    return Summary(facts, _listing(rows, pairs, options.top), frame=lambda: _frame(rows))


def _listing(rows: list[dict[str, Any]], pairs: Pairs, top: int) -> str:
    """The most suspect rows, each with its label and the model's answer."""
    shown = rows[:top]
    lines = [f"The {len(shown)} most suspect of {len(rows):,} rows in {pairs.source}:"]
    for row in shown:
        answer = row["prediction"]
        answer = printable(answer) if isinstance(answer, str) else f"{answer:.3g}"
        lines.append(
            f"\n{pairs.unit} {row['line']}: labelled {printable(row['label'])}, but the model "
            f"says {answer} (doubt {row['doubt']:.2f})"
        )
        lines += [f"  {printable(row[key][:200])}" for key in ("text_a", "text_b") if row[key]]
    lines.append("\nA disputed label may be right. Read each row before you edit.")
    return "\n".join(lines)


def _frame(rows: list[dict[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows).set_index("line")
