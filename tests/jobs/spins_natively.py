"""Ranks that spin in one native call, deep in Python's calls, as those of a GPU job do.

Usage: spins_natively.py RANKS THREADS. The threads of a rank wait for a spin lock that is held.
"""

import ctypes
import os
import sys
import threading

ranks, threads = map(int, sys.argv[1:3])
libc, lock = ctypes.CDLL(None), ctypes.c_int()


def descend(levels):
    if levels % 4 == 1:  # Through C, as a module's __call__ is.
        return list(map(descend, [levels - 1]))
    return descend(levels - 1) if levels else libc.pthread_spin_lock(ctypes.byref(lock))


def main():
    libc.pthread_spin_init(ctypes.byref(lock), 0)
    libc.pthread_spin_lock(ctypes.byref(lock))
    for _ in range(threads - 1):
        threading.Thread(target=descend, args=(20,), daemon=True).start()
    print("ready\n", end="", flush=True)
    descend(20)


for rank in range(ranks):
    if not os.fork():
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
        main()
os.wait()
