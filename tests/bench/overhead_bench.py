"""How much an agent slows a PyTorch job, from interleaved spans with it on and off."""

import ctypes
import fcntl
import os
import random
import re
import signal
import statistics
import time
from pathlib import Path

from measure import torch_job, verdict

PAIRS = int(os.environ.get("BENCH_PAIRS", "200"))
SPAN_SECONDS = 0.5
SYS_PIDFD_GETFD, PERF_EVENT_IOC_ENABLE, PERF_EVENT_IOC_DISABLE = 438, 0x2400, 0x2401


def switch_of(agent):
    """Off is an agent that is stopped, with its timers disabled. It catches up when it is on."""
    pidfd = os.pidfd_open(agent.pid)
    timers = [
        ctypes.CDLL(None).syscall(SYS_PIDFD_GETFD, pidfd, int(link.name), 0)
        for link in Path(f"/proc/{agent.pid}/fd").iterdir()
        if link.exists() and "perf_event" in os.readlink(link)
    ]
    assert timers

    def switch(on):
        for timer in timers:
            fcntl.ioctl(timer, PERF_EVENT_IOC_ENABLE if on else PERF_EVENT_IOC_DISABLE)
        agent.send_signal(signal.SIGCONT if on else signal.SIGSTOP)

    return switch


def steps_between(times, start, end):
    """With the parts of the steps at either edge."""

    def reached(moment):
        after = next(i for i, at in enumerate(times) if at > moment)
        return after - (times[after] - moment) / (times[after] - times[after - 1])

    return (reached(end) - reached(start)) / (end - start)


def run():
    seeded, pairs = random.Random(1), []
    # With a rank on every CPU, all that rankscope uses is taken from the job.
    with torch_job(ranks=os.cpu_count(), env={"PRINT_STEPS": "1"}) as (lab, launcher, pids):
        lab.coordinator()
        agent = lab.agent("--pid", launcher.pid, "--sampler", "bpf")
        lab.wait_for_ranks(len(pids), samples=1500)
        switch = switch_of(agent)
        for _ in range(PAIRS):
            pairs.append({})
            for on in seeded.sample([True, False], 2):
                start = time.monotonic()
                switch(on)
                time.sleep(SPAN_SECONDS)
                pairs[-1][on] = start, time.monotonic()
        switch(True)
        time.sleep(SPAN_SECONDS)
        times = [float(at) for at in re.findall(r"step at ([\d.]+)\n", launcher.out)]
    rates = [{on: steps_between(times, *span) for on, span in pair.items()} for pair in pairs]
    usual = statistics.mean(rate[False] for rate in rates)
    slower = [(rate[False] - rate[True]) / usual for rate in rates]
    mean = statistics.mean(slower)
    margin = 1.96 * statistics.stdev(slower) / len(slower) ** 0.5
    interval = f"{mean:.2%}, with 95% from {mean - margin:.2%} to {mean + margin:.2%}"
    return verdict(f"the job is slowed by under 0.25%: {interval}", mean + margin < 0.0025)
