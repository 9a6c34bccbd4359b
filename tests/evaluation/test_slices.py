import numpy as np
from made_up import labelled, logits_for

from pairtune.evaluation.contenders import Contender, ModelOutputs
from pairtune.evaluation.slices import compare_slices
from pairtune.tasks import Classification


def test_many_slices_of_equal_models_seldom_raise_an_alarm():
    rng, task = np.random.default_rng(0), Classification(("0", "1"))
    slices = {str(at): list(range(60 * at, 60 * at + 60)) for at in range(20)}
    truth = rng.integers(2, size=1200)
    pairs = labelled(truth)

    def contender():
        outputs = logits_for(truth, 2, rng, skill=0.7).astype(float)
        return Contender("model", [ModelOutputs("model", task, pairs, outputs, None)], "")

    tries = [compare_slices("x", slices, [contender(), contender()], "accuracy") for _ in range(20)]
    # Uncorrected, about one try in four would have a slice that looks worse.
    assert sum(bool(each.worse) for each in tries) <= 1
