"""Warnings of text that a model does not get to read."""

from dataclasses import asdict

from pairtune.data.tokens.sequences import Limits, Tokens
from pairtune.utils.wording import share

_MUCH_CUT, _MUCH_UNKNOWN = 0.05, 0.02


def token_warnings(tokens: Tokens, limits: Limits, model: str) -> list[str]:
    """Warnings, if much of the text is cut off or is unknown to the model."""
    warnings = []
    if tokens.cut > _MUCH_CUT * len(tokens):
        flags = asdict(limits)
        given = " and ".join(
            f"--{key} {flags[key]}" for key in flags if flags[key] and key.startswith("max_")
        )
        warnings.append(
            f"{share(tokens.cut, len(tokens))} of the rows are cut at {given}, so the model does "
            "not see all of their text."
        )
    if tokens.unknown > _MUCH_UNKNOWN * len(tokens.ids):
        warnings.append(
            f"{share(tokens.unknown, len(tokens.ids))} of the tokens are unknown to {model}, which "
            "cannot read that text. Choose a --model for its language."
        )
    return warnings
