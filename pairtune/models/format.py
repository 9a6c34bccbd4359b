"""The version of the format in which models and runs are stored."""

from pairtune.utils.errors import PairtuneError

FORMAT_VERSION = 3
WEIGHTS = "model.safetensors"
LSTM_FAMILY = "pairtune-lstm"
"""The `model_type` of our own LSTM."""


def require_known_format(version: int, where: object) -> None:
    """Refuse what a newer pairtune wrote."""
    if version > FORMAT_VERSION:
        raise too_new(version, where)


def too_new(version: int, where: object) -> PairtuneError:
    """The error for a format that this pairtune does not know."""
    return PairtuneError(
        f"{where} has format version {version}, from a newer pairtune; this one reads up to "
        f"version {FORMAT_VERSION}. Upgrade pairtune to open it."
    )
