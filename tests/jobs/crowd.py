"""Ranks whose threads hang, or whose main threads spin, deep in calls.

Usage: crowd.py RANKS THREADS DEPTH hang|spin
"""

import os
import sys
import threading

ranks, threads, depth = map(int, sys.argv[1:4])


def descend(levels, action):
    if levels % 4 == 1:  # Through C, as a module's __call__ is.
        return list(map(descend, [levels - 1], [action]))
    return descend(levels - 1, action) if levels else action()


def spin():
    while True:
        sum(range(100))


def main():
    hang = threading.Event().wait
    for _ in range(threads - 1):
        threading.Thread(target=descend, args=(depth, hang), daemon=True).start()
    print("ready\n", end="", flush=True)
    descend(depth, spin if sys.argv[4] == "spin" else hang)


for rank in range(ranks):
    if not os.fork():
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
        main()
os.wait()
