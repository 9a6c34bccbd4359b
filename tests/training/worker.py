"""One process under torchrun. It carries out the runs listed in a JSON file, and logs its rows."""

import json
import os
import signal
import sys
from pathlib import Path

import torch.distributed

import pairtune
from pairtune.inference.torch_backend import TorchBackend
from pairtune.training.engine import Engine

plan, rank = Path(sys.argv[1]), int(os.environ["RANK"])
add_batch, outputs = Engine._add_batch, TorchBackend.outputs


def logged_batch(engine, examples, rows, step_rows):
    log["trained"].append(rows.tolist())
    if rank == 1 and len(log["trained"]) == dies_at:
        os.kill(os.getpid(), signal.SIGKILL)
    add_batch(engine, examples, rows, step_rows)


def logged_outputs(runner, tokens, rows):
    log["scored"].append(rows.tolist())
    return outputs(runner, tokens, rows)


Engine._add_batch, TorchBackend.outputs = logged_batch, logged_outputs
torch.distributed.init_process_group("gloo")
for settings in json.loads(plan.read_text()):
    log, dies_at = {"trained": [], "scored": []}, settings.pop("dies_at", None)
    try:
        pairtune.train(**settings)
    except pairtune.PairtuneError as error:
        log["error"] = str(error)
    Path(f"{settings['output_dir']}-{rank}.json").write_text(json.dumps(log))
