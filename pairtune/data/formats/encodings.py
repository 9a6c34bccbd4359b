"""Naming the encoding of bytes that are not UTF-8."""

_ENOUGH_BYTES = 2**14
_WINDOWS_NAMES = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "Big5": "cp950"}
"""Browsers mean Windows' larger code pages by these names, and Python does not."""


def detect_encoding(sample: bytes, code_page: str | None = None) -> str | None:
    """The likeliest encoding, or None if the bytes are not text.

    `code_page` is that of another file of the same data. It is the only code page on offer.
    """
    import chardet

    if tuple(map(int, chardet.__version__.split(".")[:2])) >= (7, 8):
        among = [code_page, "utf-8", "utf-16"] if code_page else None
        return chardet.detect(sample, prefer_superset=True, include_encodings=among)["encoding"]

    # Colab comes with chardet 5.2, which cannot be replaced under a running kernel. It knows
    # Unicode's encodings, but misreads all Polish, Czech, Turkish and Arabic.
    found = chardet.detect(sample[:_ENOUGH_BYTES])["encoding"] or ""
    if found.lower().startswith("utf"):
        return found
    return None if _is_binary(sample) else code_page or _code_page_by_firefox(sample)


def _is_binary(sample: bytes) -> bool:
    """Whether over 5% of the bytes are control characters that text does not use."""
    return 20 * sum(byte < 9 or 13 < byte < 26 for byte in sample) > len(sample)


def _code_page_by_firefox(sample: bytes) -> str:
    import chardetng_py
    import py3langid

    # It judges by the letters outside ASCII alone, and would take English £5 for Polish Ł5.
    is_english = py3langid.classify(sample[:_ENOUGH_BYTES].decode("cp1252", "replace"))[0] == "en"
    found = chardetng_py.detect(sample, tld=b"uk" if is_english else None)
    return _WINDOWS_NAMES.get(found, found)
