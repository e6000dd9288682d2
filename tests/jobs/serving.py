"""A rank that computes, sleeps, and records every endpoint metric. Usage: serving.py STEPS

It then stays for as long as there is a file named `hold`.
"""

import contextlib
import os
import sys
import time

import rankscope

push = rankscope.Endpoint("push", actor="trainer")


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def use_every_verb(step):
    for verb in (push.call, push.call_one, push.choose, push.broadcast):
        with contextlib.suppress(ValueError), verb(size=100 * step):
            time.sleep(0.0001 * step)
            if step % 10 == 0:
                raise ValueError
    with push.stream() as replies:
        replies.reply(error=step % 10 == 0)
    with contextlib.suppress(SystemExit), push.handle():
        if step % 20 == 0:
            raise SystemExit


for step in range(1, int(sys.argv[1]) + 1):
    with rankscope.phase("forward"):
        spin(0.01)
    with rankscope.phase("sync"):
        use_every_verb(step)
    rankscope.counter("tokens").add(2.5)
    rankscope.histogram("gain").record([0, -3.5, 1e-12, 1e12][step % 4])
    rankscope.step()
rankscope.event("warning", "loss is not finite", batch=17, scale=0.5, tags=["a", True])
while os.path.exists("hold"):
    time.sleep(0.05)
