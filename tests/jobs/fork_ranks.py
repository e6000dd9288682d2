"""Imports PyTorch once, and forks ranks. Usage: fork_ranks.py RANKS PORT SCRIPT [ARGUMENT...]"""

import os
import runpy
import sys

import torch._dynamo  # noqa: F401  The optimizers import it.

_, ranks, port, *sys.argv = sys.argv
os.environ.update(WORLD_SIZE=ranks, MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
for rank in range(int(ranks)):
    if not os.fork():
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
        runpy.run_path(sys.argv[0], run_name="__main__")
        sys.exit()
for _ in range(int(ranks)):
    os.wait()
