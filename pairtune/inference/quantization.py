"""Getting a packed network ready to score in int8."""

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.encode import encode
from pairtune.data.tokens.sequences import Limits, Tokens
from pairtune.models.devices import Hardware
from pairtune.models.model import Model
from pairtune.models.network import Network, inputs_of
from pairtune.models.packed.encoder import PackedNetwork
from pairtune.utils.errors import PairtuneError

# What int8's scales are fitted on: prose, questions, records, numbers and other scripts.
_TRIAL = {
    "How do I reset my password?": "I forgot it, and can't log in. What should I do?",
    "The council voted 7-2 on Tuesday to close the bridge, which opened in 1954, until its "
    'cables are replaced. "Nobody is happy about it," the mayor said.': "The bridge stays open.",
    "name: Steel desk lamp (black), model DL-450X; price: 24.99": "name: DL450X LED lamp; 25",
    "why is the sky blue": "Air scatters short waves of light more than long ones, so blue light "
    "reaches the eye from all directions",
    "A man is playing a guitar": "A man is playing a guitar",
    "Der Zug fährt heute nicht. Où est la gare ?": "今天没有火车。 Поезд не ходит!",
}


def quantize(network: Network, model: Model, hardware: Hardware) -> None:
    """Turn the network's linear layers to int8, with scales fitted on a few fixed pairs."""
    if not isinstance(network, PackedNetwork):
        because = "" if hardware.packed else " with --no_packed"
        raise PairtuneError(
            f"--precision int8 needs a model that runs packed, and {model.name} does not"
            f"{because}. Use `pairtune export --int8`."
        )
    trial = inputs_of(trial_tokens(model), hardware.device)
    network.quantize(trial, hardware.dtype_beside_int8)


def trial_tokens(model: Model) -> Tokens:
    """The pairs that scales are fitted on, as this model reads them."""
    spec, pairs = model.spec, Pairs.of([*_TRIAL], [*_TRIAL.values()])
    limits = Limits(spec.max_length, apart=spec.encoder == "bi" or spec.single_text)
    return encode(pairs, model.scoring_tokenizer, limits)
