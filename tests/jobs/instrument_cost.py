"""Prints how long a DDP step takes, and what instrument() adds, as JSON.

Usage: instrument_cost.py SECONDS all|phases

One process takes turns with and without the patches, since two would differ by more than they cost.
"""

import json
import statistics
import sys
import time

import rankscope.torch
import torch
import torch.distributed as dist
from torch import nn
from torch.optim import optimizer as optimizers
from torch.utils.data import DataLoader, RandomSampler, dataloader

STEP_SECONDS = 0.02
OWNERS = [dist.ProcessGroup, dist.Work, nn.parallel.DistributedDataParallel, nn.Module]
OWNERS += [torch.autograd, dataloader._BaseDataLoaderIter]
HOOKS = [optimizers._global_optimizer_pre_hooks, optimizers._global_optimizer_post_hooks]


def snapshot():
    return [dict(vars(owner)) for owner in OWNERS], [dict(hooks) for hooks in HOOKS]


def restore(state):
    for owner, members in zip(OWNERS, state[0]):
        for name, member in members.items():
            if callable(member) and vars(owner)[name] is not member:
                setattr(owner, name, member)
    for hooks, saved in zip(HOOKS, state[1]):
        hooks.clear()
        hooks.update(saved)


def step(length):
    started = time.perf_counter()
    tokens = next(batches)[:, :length]
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()
    dist.all_reduce(loss.detach())
    return time.perf_counter() - started


def turn(state):
    restore(state)
    step(length)  # Python adapts to the change.
    return step(length)


torch.set_num_threads(1)
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
layer = nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
layers = nn.Embedding(1000, 128), nn.TransformerEncoder(layer, 2), nn.Linear(128, 1000)
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
optimizer = torch.optim.AdamW(model.parameters())
data = torch.randint(0, 1000, (1024, 256))
batches = iter(DataLoader(data, 4, sampler=RandomSampler(data, True, 10**8)))
length = next((n for n in range(4, 256, 2) if min(step(n) for _ in range(3)) >= STEP_SECONDS), 256)

plain = snapshot()
rankscope.torch.instrument(collectives=sys.argv[2] == "all")
patched = snapshot()
times, added = [], []
deadline = time.monotonic() + float(sys.argv[1])
while time.monotonic() < deadline:
    first, second, third, fourth = (turn(state) for state in (plain, patched, patched, plain))
    times += [first, fourth]
    added += [second - first, third - fourth]
added.sort()
middle, reach = len(added) // 2, round(len(added) ** 0.5)  # The median's 95% interval.
result = {"step": statistics.median(times), "added": added[middle], "pairs": len(added)}
print(json.dumps({**result, "low": added[middle - reach], "high": added[middle + reach]}))
