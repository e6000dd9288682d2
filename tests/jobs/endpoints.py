"""Rank r makes r + 1 rounds of every verb, with every outcome."""

import asyncio
import contextlib
import os

import rankscope

push = rankscope.Endpoint("push", actor="trainer")


class Store:
    @rankscope.handler
    def get(self, error=None):
        if error:
            raise error

    @rankscope.handler
    async def watch(self, started):
        started.set()
        await asyncio.Event().wait()


async def cancel_a_call():
    async def call():
        with push.call():
            await Store().watch(started)

    started = asyncio.Event()
    task = asyncio.ensure_future(call())
    await started.wait()
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


def one_round():
    for verb, good, bad in (push.call, 5, 1), (push.call_one, 4, 2), (push.choose, 3, 3):
        for _ in range(good):
            with verb(size=100):
                pass
        for _ in range(bad):
            with contextlib.suppress(ValueError), verb(size=100):
                raise ValueError
    with push.stream(size=1000) as replies:
        for failed in False, True, False, True, False:
            replies.reply(error=failed)
    for _ in range(7):
        with push.broadcast(size=10):
            pass
    with contextlib.suppress(OSError), push.broadcast(size=10):
        raise OSError
    for error in None, None, KeyError, KeyError, KeyboardInterrupt:
        with contextlib.suppress(KeyError, KeyboardInterrupt):
            Store().get(error)
    asyncio.run(cancel_a_call())
    rankscope.counter("tokens", split="train").add(2048)
    rankscope.step()


rank = int(os.environ["RANK"])
for _ in range(rank + 1):
    one_round()
rankscope.histogram("loss").record(rank - 1.5)
