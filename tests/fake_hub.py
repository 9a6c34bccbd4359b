"""A Hugging Face cache with tiny random models under the names of the real ones."""

from tiny import save_random_model

BASE_MODELS = {
    "cross-encoder/nli-deberta-v3-base": "deberta-v3",
    "cross-encoder/nli-deberta-v3-xsmall": "deberta-v3",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "bert",
    "google-bert/bert-base-uncased": "bert",
    "sentence-transformers/all-MiniLM-L6-v2": "bert",
}


def write_hub_cache(cache):
    commit = "0" * 40
    for name, family in BASE_MODELS.items():
        home = cache / f"models--{name.replace('/', '--')}"
        has_head = name.startswith("cross-encoder")
        labels = 1 if "marco" in name else 3
        save_random_model(home / "snapshots" / commit, family, head=has_head, num_labels=labels)
        (home / "refs").mkdir()
        (home / "refs" / "main").write_text(commit)
    return cache
