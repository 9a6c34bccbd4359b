"""From settings and splits to a `Trainer` that is ready to fit."""

from dataclasses import replace
from functools import partial

import numpy as np

from pairtune.config import Config
from pairtune.data.familiarity import Familiarity
from pairtune.data.fingerprints import Fingerprints
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.tokens.lengths import choose_limits
from pairtune.data.tokens.warnings import token_warnings
from pairtune.evaluation.deciding import require_decidable
from pairtune.models.devices import Hardware, wake
from pairtune.models.model import Model
from pairtune.models.out_of_memory import out_of_memory
from pairtune.models.spec import Spec, is_classifier
from pairtune.runs.record import Start
from pairtune.tasks.base import Task
from pairtune.tasks.checks import choose_metric, require_row_labels
from pairtune.tasks.decisions import is_positive
from pairtune.tasks.sampling import sample_rows
from pairtune.training.auto.base_model import choose_model, tell_of_given_model
from pairtune.training.auto.budget import TimeBudget
from pairtune.training.auto.catalog import BaseModel
from pairtune.training.auto.job import TrainingJob
from pairtune.training.auto.recipe import hardware_for, make_plan
from pairtune.training.auto.text_order import apply_order, choose_order
from pairtune.training.data import TrainingData
from pairtune.training.distillation import Distillation
from pairtune.training.distributed import World
from pairtune.training.engine import Engine
from pairtune.training.linear_probe import FITTED_ROWS, LinearProbe
from pairtune.training.lists import Lists, task_to_train
from pairtune.training.long_rows import tell_of_windows
from pairtune.training.trainer import Trainer
from pairtune.training.variants import is_pretrained, open_base_model
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger


def choose_base_model(
    config: Config, splits: Splits, task: Task, hardware: Hardware, world: World
) -> str:
    """The name of the model to start from, once the settings are known to fit the data."""
    labelled = splits.labelled()
    _refuse_misfits(config, task, labelled)
    return world.lead(partial(choose_model, config, task, labelled, hardware))


def choose_in_time(
    budget: TimeBudget, config: Config, splits: Splits, task: Task, hardware: Hardware, world: World
) -> tuple[str, bool]:
    """As `choose_base_model`, for --minutes. It also says if there is time for frozen trials."""
    labelled = splits.labelled()
    _refuse_misfits(config, task, labelled)
    if not is_pretrained(config):  # There is no model to time yet.
        return str(config.model), False
    return world.lead(partial(budget.choose_model, TrainingJob(config, task, labelled), hardware))


def prepare_trainer(
    config: Config,
    splits: Splits,
    task: Task,
    hardware: Hardware,
    world: World,
    *,
    base_model: str | None = None,
    resumed: Start | None = None,
    distillation: Distillation | None = None,
    keeps_order: bool = False,
) -> Trainer:
    """Choose what the settings leave open, load the model, and tokenize the data.

    `base_model` is what `choose_base_model` gave, if it has been asked already.
    `resumed` is how a run that is being resumed began.
    With `keeps_order`, the base model goes on reading the two texts in the order that it did.
    """
    labelled = splits.labelled()
    train = labelled["train"]

    waking = wake(hardware)
    name = base_model or choose_base_model(config, splits, task, hardware, world)
    with open_base_model(name, config, splits, hardware, world) as model:
        if config.model is not None:
            tell_of_given_model(
                TrainingJob(config, task, labelled), BaseModel.of(name, model.config), hardware
            )
        spec = _make_spec(config, task, model, labelled)
        spec = spec.but(usual_rule=resumed.usual_rule) if resumed else spec
        keeps_head = model.has_head_for(spec)
        model.set_head(spec, config.dropout, config.dropout_scale)
    hardware = hardware_for(model.config, hardware)
    start = resumed or _choose_start(config, model, train, keeps_head)
    learnt_from = distillation.pairs if distillation else train
    lists = Lists.of(config, task, learnt_from if len(learnt_from) > len(train) else train)
    rows = len(lists) * lists.size if lists else len(learnt_from)
    config = replace(config, metric=choose_metric(task, config.metric, train))
    waking.join()
    engine = _make_engine(
        model, task_to_train(config, task, learnt_from), config, start, hardware, world
    )

    if resumed is None and not keeps_order and _order_is_open(config, model, train):
        start = start.model_copy(update={"order": choose_order(model, engine, train, config.seed)})
    apply_order(model, start.order)

    data = TrainingData.of(config, model, labelled, distillation, lists)
    if splits.first_stage and keeps_head:
        data = _without_likely_answers(data, model, engine, config.seed)
    tell_of_windows(data, spec)
    for line in token_warnings(data.examples.tokens, spec.limits, name):
        logger.warning(line)
    probe = LinearProbe(model, data, engine)
    if resumed is None and start.fitted_head and task.unit.can_cross_validate:
        start = start.model_copy(update={"distance": probe.distance(config.seed)})
    is_search = train.first_stage is not None
    plan = make_plan(config, name, model.config, spec, start, keeps_head, rows, is_search)
    trainer = Trainer(model, data, engine, probe, plan, start)
    counts = trainer.count_parameters()
    logger.info(
        f"Engine: {engine.summary()}. "
        f"Parameters: {counts['total']:,} in total, {counts['trainable']:,} trainable."
    )
    return trainer


def _without_likely_answers(
    data: TrainingData, model: Model, engine: Engine, seed: int
) -> TrainingData:
    """The data, less the search's unjudged results that the base model takes for answers."""
    if data.lists is None:
        return data
    logger.info(f"The base model reads train's {len(data.examples.rows):,} candidates.")
    engine.start(model.initial_weights(seed), 1.0)
    logits = engine.predict(data.examples.tokens, data.examples.rows)[:, 0]
    lists = data.lists.without_likely_answers(logits)
    logger.info(
        f"Left out {data.lists.negatives - lists.negatives:,} of {data.lists.negatives:,} "
        "negatives, which it scores about as high as the relevant passage: they may be answers too."
    )
    return replace(data, lists=lists)


def _refuse_misfits(config: Config, task: Task, labelled: dict[str, Pairs]) -> None:
    """Refuse settings that this task or this data cannot have, before anything is downloaded."""
    train = labelled["train"]
    choose_metric(task, config.metric)
    if config.class_weights == "balanced":
        task.row_weights(task.targets(train))
    needs_pairs = {"--encoder bi": config.encoder == "bi", "--symmetric": config.symmetric}
    for flag in (flag for flag, is_given in needs_pairs.items() if is_given):
        require_row_labels(task, flag)
        if train.text_b is None:
            raise PairtuneError(f"{flag} needs two texts a row, but {train.source} has one.")
    if config.symmetric and not task.unit.texts_may_swap:
        raise PairtuneError("--symmetric cannot rank, since a query and its answer have an order.")
    require_decidable(config, task, labelled.get("dev", train))


def _make_spec(config: Config, task: Task, model: Model, labelled: dict[str, Pairs]) -> Spec:
    """What the trained model will expect and return."""
    train, dev = labelled["train"], labelled.get("dev")
    limits = choose_limits(
        train,
        model.tokenizer,
        model.length_limit,
        max_length=config.max_length,
        max_length_a=config.max_length_a,
        max_length_b=config.max_length_b,
        apart=config.encoder == "bi",
    )
    fingerprints = None
    if dev and dev.text_b and task.has_two_labels:
        fingerprints = Fingerprints.of(dev, is_positive(task, dev))
    label_range = None
    if task.kind.scale:
        targets = task.targets(train)
        label_range = float(targets.min()), float(targets.max())
    return Spec.of(
        task,
        replace(limits, symmetric=config.symmetric),
        window_rule="first" if config.long_text == "truncate" else None,
        single_text=train.text_b is None,
        reading=train.schema,
        label_range=label_range,
        dev_fingerprints=fingerprints,
        familiarity=Familiarity.of(train, dev),
    )


def _was_trained_on_pairs(model: Model) -> bool:
    """Whether the base model is a classifier that will go on reading its texts together."""
    spec = model.spec
    is_one_answer = spec.encoder == "cross" and not spec.as_task.head.per_token
    return is_one_answer and is_classifier(model.config)


def _choose_start(config: Config, model: Model, train: Pairs, keeps_head: bool) -> Start:
    """Whether the head starts from a linear probe, and whether the word embeddings are trained."""
    if not config.tries_frozen:
        return Start()
    task = model.spec.as_task
    sample = task.targets(train.take(sample_rows(task, train, FITTED_ROWS)))
    has_every_class = not task.head.picks_class or len(np.unique(sample)) >= task.outputs
    can_fit = model.head_bias_name is not None and has_every_class
    usual = Start(
        fitted_head=can_fit and _was_trained_on_pairs(model) and not keeps_head,
        frozen_words=model.config.model_type == "deberta-v2" and not model.must_train_embeddings,
    )
    if config.leaves_recipe_open:
        return usual
    changes = []
    if usual.fitted_head:
        changes.append("the head starts at random, not from a fit")
    if usual.frozen_words and not config.freeze_layers:
        changes.append("the word embeddings are trained too")
    if changes:
        logger.info(f"With --learning_rate, {', and '.join(changes)}.")
    return Start()


def _order_is_open(config: Config, model: Model, train: Pairs) -> bool:
    """Whether to try the texts in the other order too."""
    if train.text_b is None or config.symmetric or not model.spec.as_task.unit.texts_may_swap:
        return False
    if train.schema and train.schema.order_is_known:
        return False
    return config.tries_frozen and _was_trained_on_pairs(model) and model.tokenizer.is_fast


def _make_engine(
    model: Model, task: Task, config: Config, start: Start, hardware: Hardware, world: World
) -> Engine:
    """Put the model and its optimizer on the device."""
    frozen = [model.embeddings_name] if start.frozen_words else []
    try:
        network = model.network(hardware, trains=True)
        return Engine(network, task, config, hardware, world, frozen)
    except RuntimeError as error:
        if not out_of_memory(error):
            raise
        raise PairtuneError(
            f"{model.name} and its optimizer do not fit in the memory of this {hardware.name}. "
            "Close other programs that use it, freeze more layers, or choose a smaller model."
        ) from None
