"""All that exists to open what earlier releases stored. Import it as a whole, by these names.

Format 1 is that of 0.1.0, and format 2 that of 0.2.0. `migrations` and `schemas` turn their JSON
into today's. Their runs stored no rows, so `splitters` finds those by frozen copies of the rules
that chose them.
"""

from typing import TYPE_CHECKING

from pairtune.compat.fingerprints import older_fingerprint
from pairtune.compat.folders import files_of_first_release, with_names_in_folder
from pairtune.compat.matchers import OldAnswer, find_old_answers, migrate_matcher
from pairtune.compat.migrations import (
    migrate_pickled_predictor,
    migrate_pickled_spec,
    migrate_record,
    migrate_settings,
    migrate_spec,
    with_what_it_reached,
)
from pairtune.compat.schemas import schema_of_flags

if TYPE_CHECKING:
    from pairtune.splits.splitter import Splitter

__all__ = [
    "OldAnswer",
    "files_of_first_release",
    "find_old_answers",
    "migrate_matcher",
    "migrate_pickled_predictor",
    "migrate_pickled_spec",
    "migrate_record",
    "migrate_settings",
    "migrate_spec",
    "older_fingerprint",
    "schema_of_flags",
    "splitter_of",
    "with_names_in_folder",
    "with_what_it_reached",
]


def splitter_of(rules: int) -> "Splitter":
    """The splitter for the number that a record has as its `reader`."""
    from pairtune.compat.splitters import BY_NUMBER  # Few commands need the miners.

    return BY_NUMBER[rules]()
