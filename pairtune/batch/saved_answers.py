"""`SavedAnswers`: what a job has scored so far, kept until its output is written."""

import json
import time

import numpy as np
import xxhash

from pairtune.batch.folder import Folder
from pairtune.data.pairs import Pairs
from pairtune.inference.predictor import Predictor
from pairtune.inference.scorer import Answers
from pairtune.utils.ragged import Ragged

_NOT_WORTH_SAVING_SECONDS = 5


class SavedAnswers:
    """A file for each block of rows, named by a hash of the model, its settings and the texts.

    So an answer can never be taken for that of another model or another row.
    """

    def __init__(self, folder: Folder, resume: bool) -> None:
        """Without `resume`, nothing earlier is used, and a short job saves nothing."""
        self._folder = folder
        self._earlier = set(folder.names() if resume else ())
        self._saves_from = time.monotonic() + (0 if resume else _NOT_WORTH_SAVING_SECONDS)

    def get(self, predictor: Predictor, pairs: Pairs) -> Answers | None:
        """The answers that an earlier attempt got for these very rows."""
        if not self._earlier or (name := _name(predictor, pairs)) not in self._earlier:
            return None
        with self._folder.reading(name) as file, np.load(file) as saved:
            arrays = dict(saved)
        outputs = arrays.pop("outputs")
        if "sizes" in arrays:
            outputs = Ragged(outputs, arrays.pop("sizes"))
        return Answers(outputs, {name: json.loads(bytes(cells)) for name, cells in arrays.items()})

    def put(self, predictor: Predictor, pairs: Pairs, answers: Answers) -> None:
        """Keep these rows' answers."""
        if time.monotonic() < self._saves_from:
            return
        arrays = {"outputs": np.asarray(answers.outputs)}
        for name, cells in answers.remarks.items():
            arrays[name] = np.frombuffer(json.dumps(cells).encode(), np.uint8)
        if isinstance(answers.outputs, Ragged):
            arrays["sizes"] = answers.outputs.sizes
        with self._folder.writing(_name(predictor, pairs)) as path, path.open("wb") as file:
            np.savez_compressed(file, **arrays)  # type: ignore[arg-type]

    def remove(self) -> None:
        """Delete them all."""
        self._folder.remove()


def _name(predictor: Predictor, pairs: Pairs) -> str:
    described = ascii([predictor.digest, pairs.text_digest, pairs.words])
    return f"{xxhash.xxh3_128_hexdigest(described.encode())}.npz"
