from pairtune.training.schedule import Schedule  # noqa: F401  # TEMPORARY
