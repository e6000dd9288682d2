"""Six steps of DDP, without instrument() and then with it. Usage: instrumented.py [BACKEND...]

Each way of running the model must give the same weights, and torch.compile the same graphs.
"""

import os
import sys

import rankscope.torch
import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.data import DataLoader, TensorDataset

STEPS = 6


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 16), nn.Linear(16, 1)

    def forward(self, inputs):
        hidden = self.first(inputs).relu()
        torch._dynamo.graph_break()
        return self.second(hidden)


def train(backend):
    torch.manual_seed(0)
    torch._dynamo.reset()
    counters.clear()
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    forward = model if backend == "none" else torch.compile(model, backend=backend)
    torch.manual_seed(dist.get_rank())
    for (inputs,) in DataLoader(TensorDataset(torch.randn(4 * STEPS, 8)), 4, shuffle=True):
        optimizer.zero_grad()
        loss = forward(inputs).square().mean()
        loss.backward()
        optimizer.step()
        schedule.step()
        dist.all_reduce(loss.detach())
    return [each.tolist() for each in model.parameters()], dict(counters["stats"])


def communicate():
    rank, tensor = dist.get_rank(), torch.ones(256)
    dist.broadcast(tensor, 0)
    dist.all_gather([torch.empty(256), torch.empty(256)], tensor, async_op=True).wait()
    (dist.recv if rank else dist.send)(tensor, 1 - rank)
    try:
        dist.reduce(tensor.to_sparse(), 0)
    except (RuntimeError, ValueError):
        print("refused", flush=True)


torch.set_num_threads(1)
dist.init_process_group("gloo")
plain = [train(backend) for backend in sys.argv[1:]]
rankscope.torch.instrument()
rankscope.torch.instrument()
for backend, expected in zip(sys.argv[1:], plain):
    found = train(backend)
    assert found == expected, (backend, found[1], expected[1])
    assert backend == "none" or found[1]["unique_graphs"] >= 2
communicate()
dist.barrier()
os._exit(0)  # Freeing DDP can deadlock with a thread of gloo that waits for the GIL.
