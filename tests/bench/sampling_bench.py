"""The cost of a mixed profile of one PyTorch job, beside py-spy and perf."""

import json
import os
import re
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness import parse_folded, peer
from measure import Cost, for_seconds, stopped_share, torch_job, verdict
from stacks import total

SECONDS = 60
HZ = 99


@dataclass
class Result:
    cost: Cost
    samples: int
    stopped: float
    rooted: str = "-"

    @property
    def microseconds(self):
        return 1e6 * self.cost.cpu_seconds / self.samples


def bpf_seconds(pid):
    """What the timer program has cost, which it adds up in one of the agent's maps."""
    tools = [*sorted(Path("/usr/lib/linux-tools").glob("*/bpftool")), shutil.which("bpftool")]
    read_all = f"cat /proc/{pid}/fdinfo/*"
    infos = subprocess.run(read_all, shell=True, capture_output=True, text=True).stdout.split(
        "pos:"
    )
    [info] = [i for i in infos if re.search(r"map_type:\s6\n.*\nvalue_size:\s8\n", i)]
    number = re.search(r"map_id:\s(\d+)", info)[1]
    [entry] = json.loads(subprocess.check_output([tools[0], "--json", "map", "dump", "id", number]))
    return sum(cpu["value"] for cpu in entry["formatted"]["values"]) / 1e9


def with_rankscope(lab, launcher, pids):
    lab.coordinator()
    agent = lab.agent("--pid", launcher.pid, "--sampler", "bpf", "--hz", HZ)
    stopped = stopped_share(pids, for_seconds(SECONDS))
    cost = Cost(cpu_seconds=bpf_seconds(agent.pid))
    print(f"rankscope's BPF program ran for {cost.cpu_seconds:.3f} s")
    os.kill(agent.pid, signal.SIGTERM)
    cost.collect(agent)
    profile = lab.folded()
    samples = sum(profile.values())
    return Result(cost, samples, stopped, f"{1 - total(profile, '[truncated]') / samples:.2%}")


def with_py_spy(lab, _, pids):
    record = [peer("torch", "py-spy"), "record", "--native", "--rate", HZ, "--format", "raw"]
    spies = [lab.spawn(*record, "--output", f"{pid}.txt", "--pid", pid) for pid in pids]
    stopped = stopped_share(pids, for_seconds(SECONDS))
    cost = Cost()
    for spy in spies:
        os.kill(spy.pid, signal.SIGINT)
    for spy in spies:
        cost.collect(spy)
    profiles = [parse_folded((lab.dir / f"{pid}.txt").read_text()) for pid in pids]
    return Result(cost, sum(sum(profile.values()) for profile in profiles), stopped)


def with_perf(lab, _, pids):
    options = ["-N", "-e", "cpu-clock", "-F", HZ, "--call-graph", "dwarf", "-o", "perf.data"]
    targets = ",".join(map(str, pids))
    record = lab.spawn("perf", "record", *options, "-p", targets, "--", "sleep", SECONDS)
    stopped = stopped_share(pids, for_seconds(SECONDS))
    cost = Cost()
    cost.collect(record)
    script = lab.spawn("perf", "script", "--no-inline", "-i", "perf.data")
    cost.collect(script)
    stacks = script.out.strip().split("\n\n")
    rooted = sum(bool(re.search(r" (_start|\w*clone3?)\+", stack)) for stack in stacks)
    return Result(cost, len(stacks), stopped, f"{rooted / len(stacks):.2%}")


def run():
    tools = {"rankscope": with_rankscope, "perf": with_perf, "py-spy": with_py_spy}
    with torch_job() as job:
        results = {name: measure(*job) for name, measure in tools.items()}
    ours = results["rankscope"]
    print(f"{'':10} samples  CPU/sample   ratio  peak RSS  job stopped  whole stacks")
    for name, result in results.items():
        print(
            f"{name:10} {result.samples:7} {result.microseconds:8.0f} us"
            f" {result.microseconds / ours.microseconds:6.0f}x {result.cost.peak_mb:6.0f} MB"
            f" {result.stopped:12.1%} {result.rooted:>13}"
        )
    ratio = results["py-spy"].microseconds / ours.microseconds
    return all(
        [
            verdict(f"at least 50 times less CPU than py-spy: {ratio:.0f}", ratio >= 50),
            verdict(f"at most 96 MB: {ours.cost.peak_mb:.0f}", ours.cost.peak_mb <= 96),
            verdict("the job is never stopped", ours.stopped == 0),
        ]
    )
