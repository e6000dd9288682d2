"""Spins below calls that fill many pages, and prints their names, root first, as JSON.

The frames differ in size. Some share their code, some are called from C, and some are generators'.
"""

import json
import sys
import traceback

sys.setrecursionlimit(2000)


def spin():
    print(json.dumps([frame.name for frame in traceback.extract_stack()]), "ready", flush=True)
    while True:
        pass


def wrapped(inner):
    return lambda: inner()


def through_c(inner):
    return lambda: sorted([0], key=lambda _: inner())


def in_generator(inner):
    def produce():
        yield inner()

    return lambda: next(produce())


call = spin
for number in range(200):
    variables = "".join(f"v{i} = " for i in range(number * 7 % 41))
    scope = {"inner": [wrapped, wrapped, through_c, wrapped, in_generator][number % 5](call)}
    exec(f"def level_{number}():\n    {variables}0\n    inner()", scope)  # noqa: S102
    call = scope[f"level_{number}"]
call()
