"""Spins in native waits whose stacks differ in one caller only, whose name ends as the leaf's does.

Usage: look_alike_waits.py LIBRARY ROUNDS [generated]. LIBRARY is look_alike_waits.c, built.
"""

import ctypes
import itertools
import sys

library = ctypes.CDLL(sys.argv[1])
chosen = ctypes.c_int.in_dll(library, "chosen")
wait = library.wait_directly


def python_0():
    wait()


def python_1():
    wait()


def python_2():
    wait()


def by_function(number):
    (python_0, python_1, python_2)[number]()


def by_line(number):
    if number == 0:
        wait()  # line_0
    elif number == 1:
        wait()  # line_1
    else:
        wait()  # line_2


def by_native_caller(number):
    library.wait_below_native_caller()


def by_generated_code(number):
    """Each function is freed before the next is made, so they come to lie at the same addresses."""
    scope = {"wait": wait}
    exec(f"def made_{number}(): wait()", scope)
    scope.pop(f"made_{number}")()


ways = [by_generated_code] if sys.argv[3:] else [by_function, by_line, by_native_caller]
for way, _, chosen.value in itertools.product(ways, range(int(sys.argv[2])), range(3)):
    way(chosen.value)
