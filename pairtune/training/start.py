from pairtune.training.auto.base_model import sentence_encoder  # noqa: F401  # TEMPORARY
