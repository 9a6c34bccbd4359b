"""The layouts in which words and their tags come."""

import json

import pytest
from pair_rows import text

from pairtune.data.read import read_pairs, stream_rows
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits
from pairtune.tasks import kind_of

WORDS = [
    ["Ferries", "leave", "Port", "Varen"],
    ["Total", "hired", "Ada", "."],
    ["Snow", "fell", "."],
]
TAGS = [["O", "O", "B-LOC", "I-LOC"], ["B-ORG", "O", "B-PER", "O"], ["O", "O", "O"]]


def laid_out(line, header="", gap=""):
    """`line` has {w}ord, {t}ag, {i}nner tag, {s}entence, {f}irst word's sentence and {n}umber."""
    blocks = [
        "".join(
            line.format(
                w=w, t=t, i="B-LOC" if w == "Varen" else "O", s=s, n=n, f=f"S{s}" if n == 1 else ""
            )
            + "\n"
            for n, (w, t) in enumerate(zip(words, tags, strict=True), 1)
        )
        for s, (words, tags) in enumerate(zip(WORDS, TAGS, strict=True))
    ]
    return header + gap.join(blocks)


@pytest.mark.parametrize(
    "content",
    [
        laid_out("{w} {t}", gap="\n"),
        laid_out("{n}\t{w}\t{t}\t-\tcoder", gap="\n"),
        laid_out("{t}\t{w}", gap="\n"),
        laid_out("{w} {t} NN", gap="\n"),
        laid_out("{w} NN B-NP {t}", gap="\n"),
        laid_out("{n}\t{w}\t{t}\t{i}", "#\tleaflet\t[2020]\t\n", gap="\n"),
        laid_out("{w}\t{i}\t{t}", gap="\n"),
        laid_out("{s},{w},{t}", "sentence_id,words,labels\n"),
        laid_out("{f},{w},NN,{t}", "Sentence #,Word,POS,Tag\n"),
        laid_out("{t};{w};{s}", "Etikett;Wort;Satz\n"),
        laid_out("d1,{s},{n},{w},{t}", "doc,sent,position,token,bio\n"),
        laid_out("{n},{w},{t}", "position,token,ner\n"),
        laid_out("{s},{w},{t}"),
        laid_out("{w},{t}", "word,tag\n", gap=",\n"),
    ],
)
@pytest.mark.parametrize("task", ["auto", "tagging"])
def test_the_column_with_span_tags_is_the_tags(write, content, task):
    path = write(content, "train.txt")
    train = read_splits(path, Reading(), kind=kind_of(task), hold_out=False).train
    assert (train.words, train.tags, train.text_b) == (WORDS, TAGS, None)


def test_span_tags_beat_a_likelier_name(write):
    records = [
        {"tokens": w, "tags": ["N"] * len(w), "bio": t} for w, t in zip(WORDS, TAGS, strict=True)
    ]
    found = read_splits(write("\n".join(map(json.dumps, records))), Reading(), hold_out=False)
    assert found.train.tags == TAGS and [each.name for each in found.unused] == ["tags"]


def test_a_split_without_spans_takes_the_column_that_train_did(write, tmp_path):
    write(laid_out("{w} {t} x", gap="\n"), "train.conll")
    write("Snow O x\nfell O y\n", "dev.conll")
    assert read_splits(tmp_path, Reading()).dev.tags == [["O", "O"]]


def test_a_tagger_reads_a_word_a_row_without_tags(write):
    schema = read_pairs(write(laid_out("{s},{w},{t}", "sent,word,tag\n")), Reading()).schema
    new = write(laid_out("{s},{w}", "sent,word\n"), "new.csv")
    assert next(stream_rows(new, Reading(), schema=schema)).pairs.words == WORDS


@pytest.mark.parametrize("name", ["train.conllu", "ud-train.txt"])
def test_conllu_by_its_specification(write, name):
    def line(number, form, upos):
        return (number, form, form.lower(), upos, "_", "_", "0", "dep", "_", "_")

    rows = [("# newdoc",), ("# any remark\twith a tab",), line("1-2", "vámonos", "_")]
    rows += [line(1, "vamos", "VERB"), line(2, "nos", "PRON"), line("2.1", "ir", "VERB")]
    rows += [line(3, "Hà Nội", "PROPN"), ("",), line(1, "10 000", "NUM"), line(2, "#", "SYM")]
    pairs = read_pairs(write(text(rows, "\t"), name), Reading(text_a_column=None))
    assert pairs.words == [["vamos", "nos", "Hà Nội"], ["10 000", "#"]]
    assert pairs.tags == [["VERB", "PRON", "PROPN"], ["NUM", "SYM"]]
    lemmas = read_pairs(write(text(rows, "\t"), name), Reading(text_a_column="lemma"))
    assert lemmas.words[0][2] == "hà nội" and lemmas.text_b is None
    assert (
        read_pairs(write(text(rows, "\t"), name), Reading(text_a_column="FORM")).words
        == pairs.words
    )


@pytest.mark.parametrize("flag", ["text_a_column", "text_b_column", "label_column", "group_column"])
def test_a_flag_that_names_no_column_is_refused(refusal, write, flag):
    path = write(laid_out("{w} {t}", gap="\n"), "train.conll")
    assert "no column 'form'" in refusal(path, **{flag: "form"})
