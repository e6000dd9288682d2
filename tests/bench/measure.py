"""What the benchmarks share: a PyTorch job, and the cost of a process that watches it."""

import contextlib
import os
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness import Lab, free_port, peer, process_state, wait_for
from stacks import job

RANKS = 4


@contextlib.contextmanager
def torch_job(*args):
    """Yields a lab, the launcher, and the pids of four ranks that have started training."""
    with tempfile.TemporaryDirectory(prefix="rankscope-bench-") as folder:
        lab = Lab(Path(folder))
        try:
            launcher = lab.spawn(
                *(peer("torch", "torchrun"), "--nproc-per-node", RANKS),
                *("--master-addr", "127.0.0.1", "--master-port", free_port()),
                *(job(lab, "train.py"), 3600, *args),
                env={"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
            )
            wait_for(lambda: launcher.out.count("training") == RANKS, "training", 300)
            yield lab, launcher, [int(pid) for pid in re.findall(r"training (\d+)", launcher.out)]
        finally:
            lab.processes[0].stop()  # torchrun's ranks are in sessions of their own.
            for process in lab.processes:
                process.kill_group()


@dataclass
class Cost:
    cpu_seconds: float = 0
    peak_mb: float = 0

    def collect(self, process):
        """Wait for a process, and add its CPU time. The peak is that of the largest."""
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == 0, process.err
        self.cpu_seconds += usage.ru_utime + usage.ru_stime
        self.peak_mb = max(self.peak_mb, usage.ru_maxrss * 1024 / 1e6)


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
