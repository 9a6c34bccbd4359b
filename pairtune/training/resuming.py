"""A run resumes only with the data, the model and the settings that it began with."""

import os
from dataclasses import asdict, fields, replace
from typing import Any

from pairtune.config import Config, Running
from pairtune.data.pairs import Splits
from pairtune.runs.record import Record, Retrained, SplitFacts
from pairtune.training.distributed import World
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger

# These may change when a run resumes: the next machine may differ, and data goes by its content.
_FREE = {
    *(each.name for each in fields(Running)),
    *("data_dir", "output_dir", "resume", "overwrite", "save_steps", "rebuild_cache"),
    *("graphs", "report_to", "max_requests"),
}
_PATHS = ("model", "teacher", "unlabelled")


def given_settings(config: Config) -> dict[str, Any]:
    """The settings that shape the result, and are not at their defaults."""
    usual = asdict(Config())
    return {k: v for k, v in asdict(config).items() if k not in _FREE and v != usual[k]}


def inherit(config: Config, record: Record) -> Config:
    """The config with the earlier run's choices filled in. Giving no settings means "as before"."""
    then, now, used = record.given, given_settings(config), asdict(record.config)
    if then and not now:
        flags = " ".join(f"--{name} {value}" for name, value in then.items())
        logger.info(f"Keeping the earlier run's settings: {flags}")
        now = then
    changed = [
        f"--{name} was {then.get(name, used.get(name))!r} and is now {getattr(config, name)!r}"
        for name in then | now
        if not any(_same(name, now.get(name), old) for old in (then.get(name), used.get(name)))
    ]
    if changed:
        raise _refusal(changed, "settings")
    kept = {name: value for name, value in used.items() if name not in _FREE}
    kept |= config.files()  # They may have moved, and the data goes by its content.
    if config.data_dir is None:
        kept["data_dir"] = record.source
    return replace(config, **kept)


def require_same_model(then: str, now: str, name: object) -> None:
    """Refuse base weights whose digest has changed."""
    if then != now:
        raise _refusal([f"the weights of --model {name} have changed"], "weights")


def require_same_earlier_rows(then: Retrained, now: Retrained | None) -> None:
    """Refuse to go on with other rows of the earlier run than those that were mixed in."""
    if now is None or now.digest != then.digest:
        raise _refusal([f"the data that {then.run} trained on has changed or moved"], "data")


def describe_data(splits: Splits) -> dict[str, SplitFacts]:
    """What the record keeps of each split."""
    return {
        name: SplitFacts(source=pairs.source, rows=len(pairs), digest=pairs.digest)
        for name, pairs in splits.items()
    }


def require_same_data(splits: Splits, earlier: Record | None, world: World) -> None:
    """Refuse data that differs between processes, or from that of the run being resumed."""
    now = describe_data(splits)
    if len(set(world.gather(tuple(split.digest for split in now.values())))) > 1:
        raise PairtuneError(
            "The machines of this job read different data. Give all the same files."
        )
    then = earlier.data if earlier else now
    changed = []
    for name in dict.fromkeys([*then, *now]):
        old, new = then.get(name), now.get(name)
        if old is None or new is None:
            changed.append(f"the {name} split is {'gone' if old else 'new'}")
        elif old.digest != new.digest:
            how = f"{old.rows:,} rows then, {new.rows:,} now"
            changed.append(f"the {name} split, {new.source}, has changed ({how})")
    if changed:
        raise _refusal(changed, "data")


def _same(name: str, new: Any, old: Any) -> bool:
    if new is None or old is None:
        return False
    return os.path.normpath(new) == os.path.normpath(old) if name in _PATHS else new == old


def _refusal(changes: list[str], what: str) -> PairtuneError:
    return PairtuneError(
        f"Cannot resume with other {what}: {'; '.join(changes)}. Go back to the earlier {what}, "
        "choose another --output_dir, or start over with --overwrite in place of --resume."
    )
