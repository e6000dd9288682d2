"""What the benchmarks share: a PyTorch job, and the cost of a process that watches it."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from harness import Lab, free_port, peer, process_state, wait_for
from stacks import job

RANKS = 4


@contextlib.contextmanager
def scratch_lab():
    with tempfile.TemporaryDirectory(prefix="rankscope-bench-") as folder:
        lab = Lab(Path(folder))
        try:
            yield lab
        finally:
            if lab.processes:
                lab.processes[0].stop()  # torchrun's ranks are in sessions of their own.
            for process in lab.processes:
                process.kill_group()


@contextlib.contextmanager
def torch_job(*args, ranks=RANKS, forked=False, env=None):
    """Yields a lab, the launcher, and the pids of ranks that have started training."""
    with scratch_lab() as lab:
        command = [peer("torch", "torchrun"), "--nproc-per-node", ranks]
        command += ["--master-addr", "127.0.0.1", "--master-port", free_port()]
        if forked:
            command = [peer("torch"), job(lab, "fork_ranks.py"), ranks, free_port()]
        launcher = lab.spawn(
            *(*command, job(lab, "train.py"), 3600, *args),
            env={"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **(env or {})},
        )
        wait_for(lambda: launcher.out.count("training") == ranks, "training", 300)
        yield lab, launcher, [int(pid) for pid in re.findall(r"training (\d+)", launcher.out)]


def bpf_seconds(pid):
    """What the timer program has cost, which it adds up in one of the agent's maps."""
    tools = [*sorted(Path("/usr/lib/linux-tools").glob("*/bpftool")), shutil.which("bpftool")]
    read_all = f"cat /proc/{pid}/fdinfo/*"
    infos = subprocess.run(read_all, shell=True, capture_output=True, text=True).stdout
    pattern = r"map_type:\s6\n.*\nvalue_size:\s8\n(?:.*\n)*?map_id:\s(\d+)"
    if not (found := re.search(pattern, infos)):
        return 0
    dump = subprocess.check_output([tools[0], "--json", "map", "dump", "id", found[1]])
    return sum(cpu["value"] for cpu in json.loads(dump)[0]["formatted"]["values"]) / 1e9


def thread_seconds(pid):
    """The CPU time of a process's living threads, by name."""
    seconds = Counter()
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            spent_ns = int((task / "schedstat").read_text().split()[0])
            seconds[(task / "comm").read_text().strip()] += spent_ns / 1e9
    return seconds


def agent_seconds(agent):
    return thread_seconds(agent.pid).total() + bpf_seconds(agent.pid)


def peak_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6


def samples_taken(lab):
    return sum(rank["samples"] for rank in lab.ranks())


@dataclass
class Cost:
    cpu_seconds: float = 0
    peak_mb: float = 0

    def collect(self, process):
        """Wait for a process, and add its CPU time. Returns the most MB that it or we have had."""
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == 0, process.err
        self.cpu_seconds += usage.ru_utime + usage.ru_stime
        return usage.ru_maxrss * 1024 / 1e6


def stopped_share(pids, going):
    """The share of looks at the ranks, while `going()`, that found one stopped."""
    looks = stopped = 0
    while going() or not looks:
        looks += len(pids)
        stopped += sum(process_state(pid) in ("t", "T") for pid in pids)
        time.sleep(0.005)
    return stopped / looks


def for_seconds(seconds):
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() < deadline


def verdict(what, met):
    print(f"{'met   ' if met else 'MISSED'} {what}")
    return met
