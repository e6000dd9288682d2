"""Runs a known call graph of very short calls, in two threads. Usage: call_graph.py CPU_SECONDS"""

import sys
import threading
import time


def a_leaf(n):
    return n + 1


def b_leaf(n):
    return sum(range(n))


def c_leaf(n):
    return -n


def shared(leaf, n):
    return leaf(n)


def a_branch():
    return shared(a_leaf, 1) + a_leaf(2)


def b_branch():
    return shared(b_leaf, 20)


def c_source():
    for n in range(3):
        yield c_leaf(n)


def c_branch():
    return max(c_source()) + min(map(c_leaf, (1, 2)))


def root():
    while time.process_time() < float(sys.argv[1]):
        for _ in range(1000):
            a_branch()
            b_branch()
            c_branch()


other = threading.Thread(target=root)
other.start()
root()
other.join()
