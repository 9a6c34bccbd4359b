"""`pairtune export`: a folder to deploy or share, checked against the checkpoint."""

import tempfile
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

import humanize

from pairtune.commands.usage import Usage
from pairtune.data.pairs import Pairs
from pairtune.data.settings import Reading
from pairtune.exporting.check import rows_to_check
from pairtune.inference.onnx_backend import import_runtime
from pairtune.models.spec import Spec
from pairtune.runs.checkpoint import Checkpoint
from pairtune.utils.console import table
from pairtune.utils.errors import PairtuneError, require
from pairtune.utils.files import expand
from pairtune.utils.log import logger
from pairtune.utils.outputs import OutputFolder
from pairtune.utils.result import Summary
from pairtune.utils.settings import settings

_MANIFEST = "export.json"
_NOTABLE_LOSS = 0.01


@settings
class Settings(Reading):
    """Write a checkpoint as ONNX or for transformers, check it, and share it."""

    checkpoint: str | Path
    """A run folder, its best/, or any transformers classifier."""
    output: str | Path | None = None
    """The folder to write. --push_to_hub needs none."""
    format: Literal["onnx", "transformers"] | None = None
    """Default: onnx, but transformers with --one_logit or --push_to_hub."""
    one_logit: bool = False
    """Turn two classes into one output with the same probability, as rerankers want."""
    push_to_hub: str | None = None
    """Upload the model and its card to this OWNER/NAME on the Hugging Face Hub, privately."""
    public: bool = False
    """With --push_to_hub, let everyone see it, even if the repository was private."""
    int8: bool = False
    """Quantize the weights to 8 bits."""
    data_dir: str | Path | None = None
    """Check on this data set. Default: the data that the run trained on, else the sample."""
    file: str | Path | None = None
    """Check on this one file instead."""
    overwrite: bool = False
    """Replace an earlier export."""

    def wants_onnx(self) -> bool:
        """Whether the format is ONNX. It refuses flags that contradict each other."""
        sharing = [f"--{name}" for name in ("one_logit", "push_to_hub") if getattr(self, name)]
        onnx = self.format == "onnx" or (self.format is None and not sharing)
        if onnx and sharing:
            raise PairtuneError(f"{sharing[0]} goes with --format transformers, not onnx.")
        if self.int8 and not onnx:
            raise PairtuneError("--int8 goes with --format onnx, not transformers.")
        if self.public and not self.push_to_hub:
            raise PairtuneError("--public needs --push_to_hub OWNER/NAME.")
        if not (self.output or self.push_to_hub):
            raise PairtuneError("Name the folder to write, with --output.")
        return onnx


USAGE = Usage(
    "pairtune export --checkpoint models/mine --output mine-onnx",
    {
        "Model and format": ("checkpoint", "output", "format", "int8", "one_logit", "overwrite"),
        "Sharing": ("push_to_hub", "public"),
        "The rows that it is checked on": ("data_dir", "file"),
    },
)


def export(
    checkpoint: str | PathLike[str], output: str | PathLike[str] | None = None, **settings: Any
) -> Summary:
    """Write `checkpoint` to the folder `output`, with its tokenizer and labels.

    For ONNX, the result has the size, speed and score of the "checkpoint" and of the "export".
    """
    named = None if output is None else fspath(output)
    options = Settings(checkpoint=fspath(checkpoint), output=named, **settings)
    onnx = options.wants_onnx()
    located = Checkpoint.find(options.checkpoint)
    if located.is_export:
        raise PairtuneError(f"{checkpoint} is an export. Name the run that it was made from.")
    if onnx:
        import_runtime("Export")  # First, since the exporters would leave its telemetry on.
        for package in ("onnx", "onnxscript"):
            require(package, "export", "Export")

    # These take seconds to import.
    from pairtune.exporting.export import export_onnx, export_transformers
    from pairtune.models.upload import push, require_repository

    if options.push_to_hub:
        require_repository(options.push_to_hub)

    def rows_for(spec: Spec) -> Pairs:
        return rows_to_check(located, spec, options.data_dir, options.file, options)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        place = expand(options.output or Path(temporary, "model"))
        folder = OutputFolder(place, _MANIFEST, "export", options.overwrite)
        single = options.single_text
        if onnx:
            return _onnx_summary(
                place, export_onnx(located, folder, rows_for, options.int8, single)
            )
        files = export_transformers(located, folder, rows_for, options.one_logit, single)
        url = None
        if options.push_to_hub:
            url = push(place, files, options.push_to_hub, options.public)
    return _transformers_summary(place if options.output else None, options.one_logit, url)


def _transformers_summary(folder: Path | None, one_logit: bool, url: str | None) -> Summary:
    lines = []
    if folder:
        lines.append(f"Wrote {folder}")
    if url:
        lines.append(f"Uploaded to {url}")
    output = str(folder) if folder else None
    facts = {"output": output, "format": "transformers", "one_logit": one_logit, "url": url}
    return Summary(facts, "\n".join(lines))


def _onnx_summary(folder: Path, facts: dict[str, Any]) -> Summary:
    """A table of the checkpoint beside its export. It warns if the score fell."""
    before, after, metric = facts["checkpoint"], facts["export"], facts["metric"]

    def ratio_row(title: str, key: str, show: Any) -> list[str]:
        return [title, show(before[key]), show(after[key]), f"{after[key] / before[key]:.2f}x"]

    rows = [
        ["", "checkpoint", "ONNX int8" if facts["int8"] else "ONNX", "change"],
        ratio_row("size", "bytes", humanize.naturalsize),
        ratio_row("speed, pairs/s", "pairs_per_second", "{:,.0f}".format),
    ]
    change = None
    if metric in before and metric in after:
        change = after[metric] - before[metric]
        rows.append([metric, f"{before[metric]:.4f}", f"{after[metric]:.4f}", f"{change:+.4f}"])
        if change < -_NOTABLE_LOSS:
            logger.warning(
                f"The export loses {-change:.4f} of {metric}. Consider leaving out --int8."
            )

    compared = "scores"
    if "agreement" in facts:
        compared = f"{facts['agreement']:.1%} of predictions agree, and probabilities"
    lines = [
        table(rows),
        f"On {facts['rows']:,} rows, on the CPU, {compared} differ by at most "
        f"{facts['largest_difference']:.2g}.",
    ]
    if change is None:
        lines.append(f"For the change in {metric}, name labelled rows with --file.")
    lines.append(f"Wrote {folder}.")
    return Summary({"output": str(folder), **facts, "change": change}, "\n".join(lines))
