"""What an agent costs to attach, per rank and on a hung job; and at ten times the size."""

import time

from harness import PYTHON, wait_for
from measure import agent_seconds, peak_mb, samples_taken, scratch_lab, torch_job, verdict
from stacks import job, total

SETTLE_SECONDS = 40  # Scans are more frequent at first, and the hang is then dumped.
SECONDS = 10


def attach_to_torch(ranks):
    """Seconds from the agent's start to a stored libtorch stack, and its peak MB a while later."""
    with torch_job(ranks=ranks, forked=True) as (lab, launcher, _):
        lab.coordinator()
        started = time.monotonic()
        agent = lab.agent("--pid", launcher.pid, "--sampler", "bpf")
        wait_for(lambda: "at::" in lab.run("profile", "--format", "folded", status=None).stdout)
        attached = time.monotonic() - started
        time.sleep(2 * SECONDS)
        print(f"{ranks:2} PyTorch ranks: first stack in {attached:.2f} s, {peak_mb(agent):.1f} MB")
        return attached, peak_mb(agent)


def watch_crowd(ranks, threads, depth, activity):
    """The agent's share of a core, and its peak MB."""
    with scratch_lab() as lab:
        launcher = lab.spawn(PYTHON, job(lab, "crowd.py"), ranks, threads, depth, activity)
        launcher.wait_for_output("ready", ranks)
        lab.coordinator()
        agent = lab.agent("--pid", launcher.pid, "--sampler", "bpf")
        time.sleep(SETTLE_SECONDS if activity == "hang" else 3)
        before = agent_seconds(agent), samples_taken(lab)
        time.sleep(SECONDS)
        used, samples = agent_seconds(agent) - before[0], samples_taken(lab) - before[1]
        print(f"{ranks:2} ranks of {threads:4} threads {activity}, {depth:3} deep:", end=" ")
        print(f"{used / SECONDS:.2%} of a core, {peak_mb(agent):.1f} MB", end="")
        if activity == "spin":
            profile = lab.folded()
            cut = total(profile, "[truncated]") / sum(profile.values())
            print(f", {1e6 * used / samples:.0f} us a sample, {cut:.2%} truncated", end="")
        print(flush=True)
        return used / SECONDS, peak_mb(agent)


def run():
    (attached, few), (_, many) = attach_to_torch(4), attach_to_torch(40)
    hung, _ = watch_crowd(8, 100, 20, "hang")
    shares, peaks = zip(watch_crowd(80, 100, 20, "hang"), watch_crowd(8, 1000, 20, "hang"))
    for shape in (2, 1, 20, "spin"), (2, 1, 200, "spin"), (20, 1, 20, "spin"):
        watch_crowd(*shape)
    added = (many - few) / 36
    return all(
        [
            verdict(f"a named libtorch stack within 0.5 s: {attached:.2f}", attached < 0.5),
            verdict(f"under 2 MB for each added rank: {added:.2f}", added < 2),
            verdict(f"800 hung threads take under 0.5% of a core: {hung:.2%}", hung < 0.005),
            verdict(f"8,000 take at most 1.5%: {max(shares):.2%}", max(shares) <= 0.015),
            verdict(f"and at most 64 MB: {max(peaks):.0f}", max(peaks) <= 64),
        ]
    )
