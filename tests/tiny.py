"""Tiny random models and small made-up data sets. Nothing here needs a network."""

import csv
import random
from pathlib import Path

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
TOPICS = [
    ["apple", "pear", "plum", "grape", "lemon", "melon"],
    ["train", "ship", "truck", "plane", "bus", "boat"],
    ["red", "green", "blue", "black", "white", "brown"],
]
WORDS = [word for topic in TOPICS for word in topic]
PACKED = ["bert", "roberta", "xlm-roberta", "electra", "distilbert", "deberta-v3", "modernbert"]
PADDED = ["deberta-v2", "mpnet", "xlnet"]

_SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "max_position_embeddings": 130,
}
_SETTINGS = {
    "roberta": _SIZES | {"type_vocab_size": 1},
    "xlm-roberta": _SIZES | {"type_vocab_size": 1},
    "electra": _SIZES | {"embedding_size": 16},
    "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 48},
    "deberta-v2": _SIZES
    | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]}
    | {"norm_rel_ebd": "layer_norm", "share_att_key": True, "pooler_hidden_size": 32},
    "modernbert": _SIZES
    | dict.fromkeys(["bos_token_id", "cls_token_id"], 2)
    | dict.fromkeys(["eos_token_id", "sep_token_id"], 3)
    | {"local_attention": 8}
    | dict.fromkeys([f"{x}_dropout" for x in ("embedding", "attention", "mlp", "classifier")], 0.1),
    "xlnet": {"d_model": 32, "n_layer": 2, "n_head": 2, "d_inner": 48},
}
_SETTINGS["deberta-v3"] = _SETTINGS["deberta-v2"] | {"position_biased_input": False}


def tokenizer_for(family="bert"):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    vocabulary = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", *WORDS]
    core = Tokenizer(models.WordLevel({w: n for n, w in enumerate(vocabulary)}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    has_segments = family in ("bert", "electra", "xlnet", "deberta-v2", "deberta-v3")
    segments = ["token_type_ids"] * has_segments
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        unk_token="[UNK]",
        pad_token="[PAD]",
        cls_token="[CLS]",
        sep_token="[SEP]",
        padding_side="left" if family == "xlnet" else "right",
        model_input_names=["input_ids", *segments, "attention_mask"],
    )


def random_classifier(family="bert", per_token=False, **changes):
    """Every tensor is random, biases and norms too, so that a swapped one shows."""
    import torch
    from transformers import (
        AutoConfig,
        AutoModelForSequenceClassification,
        AutoModelForTokenClassification,
    )

    values = {"vocab_size": len(WORDS) + 4, "pad_token_id": 1, "num_labels": 3}
    kind = "deberta-v2" if family == "deberta-v3" else family
    config = AutoConfig.for_model(kind, **values | _SETTINGS.get(family, _SIZES) | changes)
    torch.manual_seed(0)
    auto = AutoModelForTokenClassification if per_token else AutoModelForSequenceClassification
    model = auto.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.5 / config.hidden_size**0.5)
    return model.eval()


def save_random_model(folder, family="bert", *, head=False, **changes):
    model = random_classifier(family, **changes)
    (model if head else model.base_model).save_pretrained(folder)
    tokenizer_for(family).save_pretrained(folder)
    return str(folder)


def made_up_rows(count, task="classification", seed=0, most_words=6):
    """(text_a, text_b, label). The label follows the second text's topic: quick to learn."""
    rng = random.Random(seed)

    def text(topic):
        return " ".join(rng.choices(TOPICS[topic], k=rng.randint(2, most_words)))

    rows = []
    for number in range(count):
        if task != "ranking" or number % 4 == 0:
            first = text(rng.randrange(3))
        topic = min(number % 4, 2) if task == "ranking" else number % 3
        label = {
            "classification": "yes" if topic == 0 else "no",
            "three": ["fruit", "travel", "colour"][topic],
            "regression": round(100 + 40 * topic + rng.random(), 2),
            "ranking": int(topic == 0),
        }[task]
        rows.append((first, text(topic), label))
    return rows


def write_data(folder, task="classification", sizes=(96, 24, 24), single=False, most_words=6):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for seed, (split, count) in enumerate(zip(("train", "dev", "test"), sizes, strict=False)):
        rows = [("text_a", "text_b", "label"), *made_up_rows(count, task, seed, most_words)]
        if single:
            rows = [("text", "label"), *(row[1:] for row in rows[1:])]
        with (folder / f"{split}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    return folder


def made_up_sentences(count, seed=0):
    """(words, tags). A run of fruits is one span, and so is a vehicle."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        words, tags = rng.choices(WORDS, k=rng.randint(3, 8)), ["O"]
        for word in words:
            fruit = "I-fruit" if tags[-1].endswith("fruit") else "B-fruit"
            tags.append(fruit if word in TOPICS[0] else "B-vehicle" if word in TOPICS[1] else "O")
        rows.append((words, tags[1:]))
    return rows


def conll_of(sentences, line="{}\t{}"):
    return "".join("\n".join(map(line.format, *each)) + "\n\n" for each in sentences)


def write_conll(folder):
    folder.mkdir(parents=True)
    for seed, (split, count) in enumerate({"train": 96, "dev": 24, "test": 24}.items()):
        (folder / f"{split}.conll").write_text(conll_of(made_up_sentences(count, seed)))
    return folder
