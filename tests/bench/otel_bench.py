"""The cost of a sample beside the OpenTelemetry eBPF profiler's, on one PyTorch job at one time.

That profiler samples every process that it can see, so all runs in a PID namespace of its own.
"""

import os
import re
import subprocess
import sys
import time
from collections import Counter

from harness import peer
from measure import bpf_seconds, peak_mb, samples_taken, thread_seconds, torch_job, verdict

HZ = 99
START_SECONDS = 25
SETTLE_SECONDS = 35
SECONDS = int(os.environ.get("BENCH_SECONDS", "60"))
EXPIRY = re.compile(r"\[(\d+)\] +([\d.]+): +timer:hrtimer_expire_(\w+): hrtimer=(\w+)(.*)")


def timer_seconds(lab, pids, seconds):
    """How long each perf timer's handler, and so its BPF program, held up these processes."""
    events = "timer:hrtimer_expire_entry,timer:hrtimer_expire_exit"
    record = ["perf", "record", "-q", "-N", "-e", events, "-p", ",".join(map(str, pids))]
    subprocess.run([*record, "sleep", str(seconds)], cwd=lab.dir, check=True)
    script = ["perf", "script", "--ns", "-F", "cpu,time,event,trace"]
    spent, entered = Counter(), {}
    for cpu, at, edge, timer, rest in EXPIRY.findall(
        subprocess.check_output(script, cwd=lab.dir, text=True)
    ):
        if edge == "entry" and "perf_swevent_hrtimer" in rest:
            entered[cpu, timer] = float(at)
        elif (cpu, timer) in entered:
            spent[timer] += float(at) - entered.pop((cpu, timer))
    return spent


def next_count(profiler):
    """Its count of samples at its next report."""
    reports = profiler.out.count("\n")
    profiler.wait_for_output("\n", reports + 1 + profiler.err.count("\n"))
    return int(profiler.out.split()[-1])


def measure(lab, launcher, pids):
    lab.coordinator()
    agent = lab.agent("--pid", launcher.pid, "--sampler", "bpf", "--hz", HZ)
    lab.wait_for_ranks(len(pids), samples=1)
    own_timers = timer_seconds(lab, pids, 1)
    profiler = lab.spawn(peer("otel-profiler", "otel-profiler"), HZ, *pids)
    tools = {"rankscope": agent, "OpenTelemetry": profiler}
    time.sleep(START_SECONDS)
    at_start = {name: thread_seconds(tool.pid).total() for name, tool in tools.items()}
    time.sleep(SETTLE_SECONDS - START_SECONDS)

    def gauges():
        counts = {"OpenTelemetry": next_count(profiler), "rankscope": samples_taken(lab)}
        used = {name: thread_seconds(tool.pid).total() for name, tool in tools.items()}
        return time.monotonic(), counts, used, bpf_seconds(agent.pid)

    before = gauges()
    timers = timer_seconds(lab, pids, SECONDS)
    after = gauges()
    own = sum(spent for timer, spent in timers.items() if timer in own_timers)
    in_timers = {"rankscope": own, "OpenTelemetry": timers.total() - own}
    span, costs = after[0] - before[0], {}
    print(f"{'':14} samples/s  CPU/sample  in its timer  peak RSS  CPU in the first 25 s")
    for name, tool in tools.items():
        rate = (after[1][name] - before[1][name]) / span
        in_timer = 1e6 * in_timers[name] / SECONDS / rate
        costs[name] = 1e6 * (after[2][name] - before[2][name]) / span / rate + in_timer
        print(
            f"{name:14} {rate:9.0f} {costs[name]:8.1f} us {in_timer:10.1f} us"
            f" {peak_mb(tool):6.0f} MB {at_start[name]:20.2f} s"
        )
    counted = 1e6 * (after[3] - before[3]) / (after[1]["rankscope"] - before[1]["rankscope"])
    print(f"By its own count, rankscope's BPF program took {counted:.1f} us of its timer's.")
    ratio = costs["OpenTelemetry"] / costs["rankscope"]
    return verdict(f"5 times less CPU for a sample: {ratio:.1f}", ratio >= 5)


def run():
    inside = 'mount -t tracefs none /sys/kernel/tracing && exec "$@"'
    namespaces = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*namespaces, "sh", "-c", inside, "sh", sys.executable, __file__]
    return subprocess.run(command, check=False).returncode == 0


if __name__ == "__main__":
    with torch_job(ranks=2) as started:
        sys.exit(not measure(*started))
