"""Says which rank its launcher made it, and works until the file `done` exists.

Usage: identify.py RANK_VARIABLE LOCAL_RANK_VARIABLE
"""

import os
import socket
import sys
import time


def train_step():
    sum(range(200_000))
    time.sleep(0.02)


rank, local_rank = (os.environ[name] for name in sys.argv[1:])
with open("identities", "a") as identities:
    identities.write(f"{rank} {local_rank} {socket.gethostname()} {os.getpid()}\n")
while not os.path.exists("done"):
    train_step()
