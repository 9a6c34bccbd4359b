"""The fingerprints of dev's texts that the models of format 2 hold."""

import base64
import re

import xxhash

_TREATED_OTHERWISE = re.compile("[\0\x1c-\x1f\u200b\ufeff]")


def older_fingerprint(text: str) -> str | None:
    """A text's fingerprint as it was then, or None if that is today's.

    They differ only over a few invisible characters, such as the space of no width.
    """
    if not _TREATED_OTHERWISE.search(text):
        return None
    folded = "".join(text.casefold().split()).encode("utf-8", "surrogatepass")
    return base64.urlsafe_b64encode(xxhash.xxh3_64_digest(folded)[:6]).decode()
