"""A GPU node's worth of samples: 64 busy threads at 99 Hz, as a higher rate on fewer cores."""

import os
import time

from harness import PYTHON
from measure import agent_seconds, bpf_seconds, samples_taken, scratch_lab, torch_job, verdict
from stacks import job

BUSY_THREADS, RANKS = 64, 8
HZ = BUSY_THREADS * 99 // os.cpu_count()
BUDGET = BUSY_THREADS * 0.005  # The default on a host that has no more cores than busy threads.
SETTLE_SECONDS, SECONDS = 10, 20


def watch(lab, launcher, what):
    """The agent's share of a core, its microseconds for a sample, and whether it kept its rate."""
    lab.coordinator()
    flags = ("--sampler", "bpf", "--hz", HZ, "--cpu-budget", round(100 * BUDGET))
    agent = lab.agent("--pid", launcher.pid, *flags)
    time.sleep(SETTLE_SECONDS)

    def gauges():
        counts = samples_taken(lab), sum(rank["lost_samples"] for rank in lab.ranks())
        return time.monotonic(), agent_seconds(agent), bpf_seconds(agent.pid), *counts

    before = gauges()
    time.sleep(SECONDS)
    seconds, used, in_bpf, samples, lost = (now - then for now, then in zip(gauges(), before))
    print(
        f"{what}: {samples / seconds:,.0f} samples a second take {used / seconds:.1%} of a core,"
        f" {1e6 * used / samples:.1f} us each, {1e6 * in_bpf / samples:.1f} in BPF;"
        f" {lost} lost, and {before[-1]} while it settled"
    )
    return used / seconds, 1e6 * used / samples, "sampling below" not in agent.err


def run():
    with scratch_lab() as lab:
        launcher = lab.spawn(PYTHON, job(lab, "spins_natively.py"), RANKS, BUSY_THREADS // RANKS)
        launcher.wait_for_output("ready", RANKS)
        spinning, each, spinners_kept = watch(lab, launcher, "Spinning")
    with torch_job(ranks=RANKS, forked=True) as (lab, launcher, _):
        computing, _, kept = watch(lab, launcher, "PyTorch on CPUs")
    share = max(spinning, computing)
    return all(
        [
            verdict(f"a spinning thread's sample in under 8 us: {each:.1f}", each < 8),
            verdict(
                f"within the default budget of {BUDGET:.0%}, at the whole rate: {share:.1%}",
                share <= BUDGET and kept and spinners_kept,
            ),
        ]
    )
