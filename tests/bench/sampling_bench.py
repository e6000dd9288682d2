"""The cost of a profile of one PyTorch job, beside py-spy, perf and CPython's own profiler."""

import os
import re
import signal
from dataclasses import dataclass
from pathlib import Path

from harness import parse_folded, peer
from measure import (
    Cost,
    agent_seconds,
    bpf_seconds,
    for_seconds,
    peak_mb,
    samples_taken,
    scratch_lab,
    stopped_share,
    torch_job,
    verdict,
)
from stacks import job, total

SECONDS = int(os.environ.get("BENCH_SECONDS", "120"))
SHORT_SECONDS = SECONDS // 4
HZ = 99


@dataclass
class Result:
    cost: Cost
    samples: int
    stopped: float
    rooted: float | None = None
    settled_microseconds: float = 0

    @property
    def microseconds(self):
        return 1e6 * self.cost.cpu_seconds / self.samples


def with_rankscope(lab, launcher, pids, sampler, seconds):
    data = ["--data", sampler]
    coordinator = lab.coordinator()
    agent = lab.agent("--pid", launcher.pid, "--sampler", sampler, "--hz", HZ, *data)
    stopped = stopped_share(pids, for_seconds(seconds / 2))
    halfway = agent_seconds(agent), samples_taken(lab)
    stopped = max(stopped, stopped_share(pids, for_seconds(seconds / 2)))
    settled = (agent_seconds(agent) - halfway[0]) / (samples_taken(lab) - halfway[1])
    cost = Cost(bpf_seconds(agent.pid), peak_mb(agent))
    in_bpf = cost.cpu_seconds
    os.kill(agent.pid, signal.SIGTERM)
    cost.collect(agent)
    profile = lab.folded()
    coordinator.stop()
    lab.data.rename(lab.dir / f"stored-{sampler}")
    samples = sum(profile.values())
    print(f"{sampler}: {1e6 * in_bpf / samples:.0f} us a sample in BPF,", end=" ")
    print(f"and {1e6 * settled:.0f} us in all over the second half")
    rooted = 1 - total(profile, "[truncated]") / samples
    return Result(cost, samples, stopped, rooted, 1e6 * settled)


def with_py_spy(lab, pids, flag, seconds):
    record = [peer("torch", "py-spy"), "record", flag, "--rate", HZ, "--format", "raw"]
    spies = [lab.spawn(*record, "--output", f"{pid}.txt", "--pid", pid) for pid in pids]
    stopped = stopped_share(pids, for_seconds(seconds))
    cost = Cost(peak_mb=max(map(peak_mb, spies)))
    for spy in spies:
        os.kill(spy.pid, signal.SIGINT)
    for spy in spies:
        cost.collect(spy)
    profiles = [parse_folded((lab.dir / f"{pid}.txt").read_text()) for pid in pids]
    return Result(cost, sum(sum(profile.values()) for profile in profiles), stopped)


def with_perf(lab, pids):
    options = ["-N", "-e", "cpu-clock", "-F", HZ, "--call-graph", "dwarf", "-o", "perf.data"]
    targets = ",".join(map(str, pids))
    record = lab.spawn("perf", "record", *options, "-p", targets, "--", "sleep", SHORT_SECONDS)
    stopped = stopped_share(pids, for_seconds(SHORT_SECONDS))
    cost = Cost()
    cost.collect(record)
    script = lab.spawn("perf", "script", "--no-inline", "-i", "perf.data")
    cost.peak_mb = cost.collect(script)
    stacks = script.out.strip().split("\n\n")
    rooted = sum(bool(re.search(r" (_start|\w*clone3?)\+", stack)) for stack in stacks)
    return Result(cost, len(stacks), stopped, rooted / len(stacks))


def beside_cpythons_own():
    """On pure Python, since PyTorch has no build for CPython 3.15 among the peers."""
    python = peer("python-3.15")
    with scratch_lab() as lab:
        launcher = lab.spawn(python, job(lab, "crowd.py"), 1, 1, 20, "spin")
        launcher.wait_for_output("ready")
        (pid,) = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
        flags = ("-r", HZ, "-d", SHORT_SECONDS, "--all-threads", "--collapsed", "-o", "own.txt")
        profiler = lab.spawn(python, "-m", "profiling.sampling", "attach", *flags, pid)
        stopped, cost = stopped_share([pid], for_seconds(1)), Cost()
        cost.peak_mb = peak_mb(profiler)
        cost.collect(profiler)
        samples = sum(parse_folded((lab.dir / "own.txt").read_text()).values())
        return {
            "3.15: profiling.sampling": Result(cost, samples, stopped),
            "3.15: rankscope, proc": with_rankscope(lab, launcher, [pid], "proc", SHORT_SECONDS),
        }


def run():
    with torch_job() as (lab, launcher, pids):
        results = {
            "perf, with perf script": with_perf(lab, pids),
            "py-spy --native": (native := with_py_spy(lab, pids, "--native", SECONDS)),
            "rankscope, bpf": (bpf := with_rankscope(lab, launcher, pids, "bpf", SECONDS)),
            "py-spy --nonblocking": (
                plain := with_py_spy(lab, pids, "--nonblocking", SHORT_SECONDS)
            ),
            "rankscope, proc": (proc := with_rankscope(lab, launcher, pids, "proc", SHORT_SECONDS)),
        }
    results |= beside_cpythons_own()
    print(f"{'':24} samples  CPU/sample  peak RSS  job stopped  whole stacks")
    for name, result in results.items():
        rooted = "-" if result.rooted is None else f"{result.rooted:.2%}"
        print(
            f"{name:24} {result.samples:7} {result.microseconds:8.0f} us"
            f" {result.cost.peak_mb:6.0f} MB {result.stopped:12.1%} {rooted:>13}"
        )
    whole_life = native.microseconds / bpf.microseconds
    settled = native.microseconds / bpf.settled_microseconds
    without_bpf = plain.microseconds / proc.microseconds
    return all(
        [
            verdict(f"50 times less CPU than py-spy, in all: {whole_life:.0f}", whole_life >= 50),
            verdict(f"150 times less once it has settled: {settled:.0f}", settled >= 150),
            verdict(
                f"proc, 10 times less than --nonblocking: {without_bpf:.1f}", without_bpf >= 10
            ),
            verdict(f"at most 32 MB: {bpf.cost.peak_mb:.0f}", bpf.cost.peak_mb <= 32),
            verdict(f"99.9% of stacks reach their root: {bpf.rooted:.2%}", bpf.rooted >= 0.999),
            verdict("the job is never stopped", bpf.stopped + proc.stopped == 0),
        ]
    )
