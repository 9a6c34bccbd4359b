"""How a long row's windows become its answer. The model is a plain function of the tokens."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
from tiny import TOPICS, tokenizer_for

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.cutter import MOST_WINDOWS
from pairtune.inference.network_scorer import NetworkScorer
from pairtune.inference.predictor import Predictor
from pairtune.inference.windows import Windows
from pairtune.models.spec import Spec

FRUITS, VEHICLES, COLOURS = TOPICS
NLI = ("contradiction", "entailment", "neutral")


@dataclass
class ByWords:
    """A back end whose outputs follow from the sets of words in a row's texts."""

    logits: object

    def outputs(self, tokens):
        rows = np.split(tokens.ids, tokens.offsets[1:-1])
        texts = [" ".join(tokenizer_for().convert_ids_to_tokens(ids[1:-1])) for ids in rows]
        words = [[{*side.split()} - {"[UNK]"} for side in text.split("[SEP]")] for text in texts]
        return np.array([self.logits(*sides) for sides in words], np.float32)


def predictor(logits, labels, task="classification", **changes):
    spec = Spec(task=task, labels=labels, max_length=48).but(**changes)
    return Predictor(NetworkScorer("by words", spec, tokenizer_for(), [ByWords(logits)]))


def sameness(first, second):
    return [0, 8 * len(first & second) / len(first | second) - 4]


def page(topic, sentences, seed=0):
    rng = random.Random(seed)
    return " ".join(" ".join(rng.choices(topic, k=5)) + " ." for _ in range(sentences))


FOOTER = page(COLOURS, 8)


@pytest.mark.parametrize("is_swapped", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "wanted"),
    [
        (page(FRUITS, 60), page(FRUITS, 60), "yes"),
        (page(FRUITS, 60), "bus ship . " + page(FRUITS, 60), "yes"),
        (
            f"{page(FRUITS, 30)} {page(VEHICLES, 30)}",
            f"{page(VEHICLES, 30)} {page(FRUITS, 30)}",
            "yes",
        ),
        (f"{page(FRUITS, 60)} {FOOTER}", f"{page(VEHICLES, 60)} {FOOTER}", "no"),
        (
            f"{page(FRUITS, 30)} {page(COLOURS, 30)}",
            f"{page(FRUITS, 30)} {page(VEHICLES, 30)}",
            "no",
        ),
        (page(FRUITS, 20), f"{page(FRUITS, 20)} {page(VEHICLES, 80)}", "no"),
        (f"{page(FRUITS, 2)} {page(COLOURS, 3)}", f"{page(VEHICLES, 60)} {FOOTER}", "no"),
    ],
    ids=["copy", "shifted", "reordered", "footer", "half", "excerpt", "note"],
)
def test_two_long_texts_are_the_same_only_if_all_over(first, second, wanted, is_swapped):
    if is_swapped:
        first, second = second, first
    assert predictor(sameness, ("no", "yes")).predict([(first, second)]) == [wanted]


def test_a_stored_rule_of_the_best_window_still_finds_a_shared_passage():
    pair = f"{page(FRUITS, 20)} {FOOTER}", f"{page(VEHICLES, 20)} {FOOTER}"
    assert predictor(sameness, ("no", "yes"), window_rule="best").predict([pair]) == ["yes"]


@pytest.mark.parametrize(("task", "labels"), [("regression", ()), ("ranking", ("0", "1"))])
def test_a_footer_does_not_raise_a_score(task, labels):
    model = predictor(lambda a, b: sameness(a, b)[1:], labels, task, foreign=True)
    bare = page(FRUITS, 60), page(VEHICLES, 60)
    without, with_footer = model.predict([bare, [f"{text} {FOOTER}" for text in bare]])
    assert with_footer == pytest.approx(without)


def test_a_long_claim_is_entailed_if_all_of_it_is_in_the_document():
    model = predictor(lambda premise, claim: [0, 4 if claim <= premise else -4, 1], NLI)
    document = f"{page(FRUITS, 20)} {page(VEHICLES, 80)}"
    claims = [page(FRUITS, 20), f"{page(FRUITS, 6)} {page(COLOURS, 14)}"]
    assert model.predict([(document, claim) for claim in claims]) == ["entailment", "neutral"]


def test_two_very_long_texts_are_sampled_from_end_to_end():
    texts = [f"apple apple . {page(COLOURS, 2000, seed)} bus bus ." for seed in range(2)]
    model = predictor(sameness, ("no", "yes"))
    windows = Windows.of(Pairs.of(texts[:1], texts[1:]), tokenizer_for(), model.spec)
    assert len(windows.parts) == MOST_WINDOWS and not model.scorer.cuts(windows.pairs)
    assert "apple" in windows.pairs.text_a[0] and "bus" in windows.pairs.text_b[-1]


def learnt_from_captions(premise, claim):
    """Overlooks a sentence among others, and takes any other scene for a contradiction."""
    if not claim & premise or "plum" in premise:
        return [4, -4, 0]
    return [0, 4, 0] if premise == claim else [0, -4, 4]


@pytest.mark.parametrize(
    ("sentence", "wanted"),
    [("apple train .", "entailment"), ("apple plum train .", "contradiction"), ("", "neutral")],
)
def test_one_sentence_decides_a_page_and_an_unrelated_page_is_neutral(sentence, wanted):
    model = predictor(learnt_from_captions, NLI)
    pair = f"{page(COLOURS, 30)} {sentence} {page(COLOURS, 30)}", "apple train"
    assert model.predict([pair]) == [wanted] and sentence in model.evidence([pair])[0]


def test_a_label_that_one_passage_of_a_long_text_earns_is_given():
    def topics(words):
        return [4 if words & {*topic} else -4 for topic in TOPICS]

    model = predictor(topics, ("fruit", "travel", "colour"), "multilabel", single_text=True)
    texts = [f"{page(COLOURS, 40)} apple . {page(COLOURS, 40)}", page(COLOURS, 80)]
    assert model.predict(texts) == [["fruit", "colour"], ["colour"]]
