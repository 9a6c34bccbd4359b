"""Texts that are longer than the model's limit."""

from tiny import made_up_sentences

import pairtune


def test_a_tagger_labels_every_word_of_a_long_row(tagging_run):
    sentences = made_up_sentences(120, seed=4)
    words = [word for each, _ in sentences for word in each]
    truth = [tag[2:] for _, tags in sentences for tag in tags]
    short, long = pairtune.load(tagging_run).predict([words[:9], words])
    assert len(long) == len(words) > 600 and len(short) == 9
    right = [tag[2:] == wanted for tag, wanted in zip(long, truth, strict=True)]
    assert sum(right) > 0.95 * len(words) and sum(right[-60:]) > 55
