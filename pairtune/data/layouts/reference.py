"""An answer beside the one that it is marked against: reference_answer and student_answer."""

import re

from pairtune.data.columns import Columns
from pairtune.data.names import name_words

_REFERENCE = re.compile(r"(?:reference|ref|ideal|model|desired|expected|gold) (\w+)")
_ANY_REFERENCE = re.compile(
    r"(reference|ref|ideal|desired|expected|gold|ground truth)( (answer|response|output|text))?"
)
_ANSWERS = ("answer", "answertext", "response", "reply", "candidate", "hypothesis")


def give_texts(columns: Columns) -> None:
    """Give the texts the reference, and the one other column of its kind."""
    words = {at: name_words(columns.titles[at]) for at in columns.spare_texts()}
    found = [
        (first, second)
        for first in words
        if (reference := _REFERENCE.fullmatch(words[first]))
        for second in words
        if words[second].split()[-1:] == [reference[1]] and not _REFERENCE.fullmatch(words[second])
    ]
    if len(found) == 1 and len(columns.open_texts()) == 2 and not columns.usual_pair():
        columns.give("text_a", found[0][:1], "name")
        columns.give("text_b", found[0][1:], "name")


def ask_if_passed_over(columns: Columns) -> None:
    """Ask where usual names paired an answer with its prompt, and left its reference out.

    The label may say how well it agrees with the one, or how well it answers the other.
    """
    prompt, answer = columns.at("text_a"), columns.at("text_b")
    if prompt is None or answer is None or columns.usual_pair():
        return
    references = [
        at
        for at in columns.spare()
        if _ANY_REFERENCE.fullmatch(name_words(columns.titles[at]))
        if not (columns.holds[at].classes and columns.holds[at].short)
    ]
    if references and columns.keys[answer] in _ANSWERS and columns.chosen_by["text_a"] == "name":
        asked, given, right = map(columns.as_flag, (prompt, answer, references[0]))
        columns.questions.append(
            f"{columns.source}: {columns.listed([answer])} may be judged against "
            f"{columns.listed(references[:1])} or against {columns.listed([prompt])}. To read all "
            f"three: --text_a_column {right} --text_b_column {given} --context_column {asked}. To "
            f"leave the reference out: --text_a_column {asked} --text_b_column {given}."
        )
