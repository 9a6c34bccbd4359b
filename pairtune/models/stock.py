from pairtune.models.padded import _weights  # noqa: F401  # TEMPORARY
from pairtune.models.parts import last_linear, takes_segments  # noqa: F401  # TEMPORARY
