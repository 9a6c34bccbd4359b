"""Finding a run's own data again."""

from typing import Any

from pairtune.data.pairs import Splits
from pairtune.runs.record import Record
from pairtune.runs.stored_data import _changed, _try_reading


def own_splits(record: Record, data: Any = None, *, or_home: bool = True) -> Splits | None:
    """The run's splits, read and cut as the run did; None unless they are all unchanged.

    They are looked for in `data`. If that is None, or with `or_home` if it is other data, they are
    looked for where the run found them.
    """
    places = [] if data is None else [data]
    if record.data_dir and (data is None or or_home):
        places.append(record.source)
    for place in places:
        splits = _try_reading(place, record)
        if splits and not _changed(splits, record):
            return splits
    return None
