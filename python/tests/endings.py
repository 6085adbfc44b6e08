"""Ways for a job of two ranks to end, which test_ranks.py names on the command line.

Rank 1 waits by reading its standard input, until the test closes that.
"""

import gc
import io
import os
import signal
import sys
import warnings

import torch
import zeroshard
from torch import distributed, nn

model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
optimizer = zeroshard.AdamW(model.parameters())
zeroshard.shard(model, optimizer)
odd_one = distributed.get_rank() == 1
hidden = model[0](torch.ones(4))
loss = model[1](hidden).sum()


def train():
    loss.backward()
    optimizer.step()


def finish():
    global model, optimizer, hidden, loss
    train()
    if odd_one:
        sys.stdin.read()
        torch.save([model.state_dict(), optimizer.state_dict()], io.BytesIO())
    else:
        model = optimizer = hidden = loss = None
        gc.collect()
        distributed.destroy_process_group()
        print("finished", flush=True)


def give_up(call):
    train()
    group = distributed.new_group()
    if odd_one:
        zeroshard._wire._GRACE = 0.1
        raise SystemExit(3)
    {"step": optimizer.step, "barrier": lambda: distributed.barrier(group)}[call]()


def fail():
    train()
    if odd_one:
        sys.exit(4)
    sys.stdin.read()


def be_killed():
    if odd_one:
        os.kill(os.getpid(), signal.SIGKILL)
    train()


def fail_in_backward():
    if odd_one:
        hidden.register_hook(lambda grad: 1 / 0)
    train()


def be_late(call):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # `pytest &` ignores it.
    distributed.barrier()
    if odd_one:
        sys.stdin.read()
    else:
        zeroshard._wire._PATIENCE = 0.1
        warnings.showwarning = lambda message, *_: print(message, flush=True)
    {"step": optimizer.step, "backward": loss.backward}[call]()


globals()[sys.argv[1]](*sys.argv[2:])
