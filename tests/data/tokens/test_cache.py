import copy
import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from token_helpers import BERT, make_pairs, sequences, tokenizer_of

from pairtune.data.tokens import cache
from pairtune.data.tokens import encode as encoding
from pairtune.data.tokens.cache import cache_folder, cached_tokens
from pairtune.data.tokens.encode import Encoder, encode
from pairtune.data.tokens.lengths import choose_limits
from pairtune.data.tokens.sequences import Limits

pytestmark = pytest.mark.downloads

PAIRS = make_pairs([f"row {n} 😀 " * (n % 9) for n in range(50)], [f"b {n}" for n in range(50)])
LIMITS = Limits(16)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRTUNE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(encoding, "_CHUNK_ROWS", 8)


def build(pairs=PAIRS, limits=LIMITS, **options):
    return cached_tokens(pairs, tokenizer_of(BERT), limits, **options)


def assert_right(tokens, pairs=PAIRS, limits=LIMITS):
    expected = encode(pairs, tokenizer_of(BERT), limits)
    for part in ("ids", "segments"):
        assert sequences(tokens, part) == sequences(expected, part)
        assert getattr(tokens, part).dtype == getattr(expected, part).dtype
    assert (len(tokens), tokens.cut, tokens.unknown) == (len(pairs), expected.cut, expected.unknown)


def files(pattern="*.json"):
    return sorted(cache_folder().glob(pattern))


def is_mapped(array):
    return array is not None and (isinstance(array, np.memmap) or is_mapped(array.base))


def forbid_tokenizing(monkeypatch):
    monkeypatch.setattr(Encoder, "read", lambda *_: pytest.fail("tokenized"))


@pytest.mark.parametrize("limits", [LIMITS, Limits(15), Limits(16, 3, 1), Limits(8, apart=True)])
@pytest.mark.parametrize("pairs", [PAIRS, make_pairs(["one"]), make_pairs([], [])])
def test_cached_tokens_are_mapped_and_equal_fresh_ones(pairs, limits):
    tokens = build(pairs, limits)
    assert is_mapped(tokens.ids)
    assert_right(tokens, pairs, limits)


def test_a_second_run_does_not_tokenize_unless_asked(monkeypatch):
    limits = choose_limits(PAIRS, tokenizer_of(BERT), 512)
    expected = sequences(build(limits=limits))
    forbid_tokenizing(monkeypatch)
    relabelled = make_pairs(PAIRS.text_a, PAIRS.text_b, ["1"] * 50, source="copy.csv")
    assert choose_limits(relabelled, tokenizer_of(BERT), 512) == limits
    assert sequences(build(relabelled, limits)) == expected
    with pytest.raises(pytest.fail.Exception):
        build(limits=limits, rebuild=True)


def test_texts_limits_and_tokenizer_are_each_in_the_key():
    build()
    build(make_pairs(PAIRS.text_b, PAIRS.text_a))
    build(limits=Limits(16, max_length_a=2))
    larger, left = copy.deepcopy(tokenizer_of(BERT)), copy.deepcopy(tokenizer_of(BERT))
    larger.add_tokens(["😀"])
    left.truncation_side = "left"
    assert cached_tokens(PAIRS, larger, LIMITS).unknown == 0
    cached_tokens(PAIRS, left, LIMITS)
    assert len(files()) == 5


def test_what_a_call_leaves_on_the_tokenizer_is_not_in_the_key():
    build()
    used = copy.deepcopy(tokenizer_of(BERT))
    used(["a"], truncation=True, max_length=5, padding=True)
    cached_tokens(PAIRS, used, LIMITS)
    assert len(files()) == 1


@pytest.mark.parametrize("part", ["*.json", "*.ids.npy", "*.segments.npy", "*.offsets.npy"])
@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-9], lambda b: b + b"x", lambda b: b[:-1] + b"\7"]
    + [lambda b: b.replace(b'"cut": ', b'"cut": 1').replace(b"\0", b"\1", 1)],
)
def test_a_damaged_entry_is_rebuilt(part, damage):
    build()
    (entry,) = files(part)
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert_right(build())
    assert entry.read_bytes() == whole


def test_two_builders_at_once(monkeypatch):
    build(make_pairs(["warm up"]))
    chunks, both = Encoder.chunks, Barrier(2, timeout=30)

    def in_step(*args):
        for chunk in chunks(*args):
            both.wait()
            yield chunk

    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(Encoder, "chunks", in_step)
        results = list(pool.map(lambda _: build(), range(2)))
    for tokens in results:
        assert is_mapped(tokens.ids)
        assert_right(tokens)
    assert (len(files()), files(".*")) == (2, [])


def test_what_a_killed_builder_left_is_ignored_and_later_removed():
    cache_folder().mkdir(parents=True)
    old, recent = (cache_folder() / f".{digit * 32}.ids.npy.7.partial" for digit in "01")
    foreign = cache_folder() / "notes.partial"
    for path in (old, recent, foreign):
        path.write_bytes(b"half")
    for path in (old, foreign):
        os.utime(path, (0, 0))
    assert_right(build())
    assert [path.exists() for path in (old, recent, foreign)] == [False, True, True]


def test_a_folder_that_cannot_be_made_falls_back_to_memory(tmp_path, capsys):
    (tmp_path / "cache").write_text("a file in the way")
    assert choose_limits(PAIRS, tokenizer_of(BERT), 512).max_length == 128
    assert_right(build())
    assert "PAIRTUNE_CACHE" in capsys.readouterr().err


def test_a_full_disk_falls_back_to_memory_and_leaves_nothing(monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert_right(build())
    assert "No space left" in capsys.readouterr().err
    assert files("*") == []


@pytest.mark.parametrize("limit", ["_MOST_ENTRIES", "_MOST_BYTES"])
def test_the_least_recently_used_entry_goes_first(monkeypatch, limit):
    build(make_pairs(["one"]))
    (first,) = files()
    build(make_pairs(["two"]))
    (second,) = set(files()) - {first}
    for age, entry in ((20, first), (10, second)):
        for path in files(f"{entry.stem}.*"):
            os.utime(path, (time.time() - age,) * 2)
    size = sum(path.stat().st_size for path in files(f"{first.stem}.*"))
    build(make_pairs(["one"]))
    monkeypatch.setattr(cache, limit, 2 if limit == "_MOST_ENTRIES" else size)
    build(make_pairs(["three"]))
    assert (first.exists(), files(f"{second.stem}.*"), len(files())) == (True, [], 2)


def modes():
    """The permissions that others have, on the cache's folders and files."""
    return {path.stat().st_mode & 0o077 for path in cache_folder().parent.rglob("*")}


@pytest.fixture
def open_umask():
    if os.name != "posix":
        pytest.skip("needs file modes")
    before = os.umask(0)
    yield
    os.umask(before)


def test_only_the_user_can_read_new_entries(open_umask):
    build(limits=choose_limits(PAIRS, tokenizer_of(BERT), 512))
    assert modes() == {0}


def test_what_others_could_read_is_closed_on_first_use(open_umask, monkeypatch):
    build()
    lstm = cache_folder().parent / "lstm"
    lstm.mkdir()
    (lstm / "start.safetensors").touch()
    for path in cache_folder().parent.rglob("*"):
        path.chmod(0o755)
    forbid_tokenizing(monkeypatch)
    build()
    assert modes() == {0}


def test_nothing_is_cached_in_another_users_folder(open_umask, monkeypatch, capsys):
    cache_folder().mkdir(parents=True)
    monkeypatch.setattr(os, "geteuid", lambda: cache_folder().stat().st_uid + 1)
    assert_right(build())
    assert files("*") == [] and "another user" in capsys.readouterr().err
