"""Parks threads in varied frames, then prints what the interpreter itself says of them."""

import asyncio
import json
import os
import pathlib
import sys
import threading
import time
import traceback

PIPE = os.pipe()[0]
parked = threading.Semaphore(0)


def park():
    return parked.release() or os.read(PIPE, 1)


def values(number, text, *rest, flag=True):
    nothing, real, big, raw = None, 1.0, -(2**70), b"\x00a"
    items, pair, table = [1, [2.5, "é"]], (1,), {"k": 1e-07}
    members, path, long = {7}, pathlib.Path("/data", "x.bin"), "y" * 500
    thing = object()
    park()
    unbound = 1
    return nothing, real, big, raw, items, pair, table, members, path, long, thing, unbound


def closure(captured):
    def inner():
        park()
        return captured

    return inner()


def generator():
    yield sorted([1], key=lambda _: park())


class Größe:
    def __init__(self):
        self.size = len(
            [
                "a call over several lines",
                next(generator()),
            ]
        )


async def coroutine():
    await asyncio.sleep(0)
    park()


def start(name, target, *args):
    threading.Thread(name=name, target=target, args=args, daemon=True).start()
    parked.acquire()


def report():
    stacks = {}
    for ident, frame in sys._current_frames().items():
        stacks[ident] = [[f.f_code.co_name, line] for f, line in traceback.walk_stack(frame)]
    del stacks[threading.get_ident()]
    print(json.dumps(stacks))
    print(sys.version_info.minor)


start("values", values, 42, "it's")
start("closure", closure, 5)
start("größe 線", Größe)
start("asyncio", asyncio.run, coroutine())
report()
print("ready", flush=True)
time.sleep(600)
