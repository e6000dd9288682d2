"""Thousands of simulated ranks for a lab's coordinator. `make fleet` builds the simulator.

lab.coordinator()
fleet = Fleet(lab, 16384, "hang", odd_rank=1234)
fleet.wait_until_stored()
"""

from __future__ import annotations

import fcntl
import json
import signal
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from clients import client_env
from harness import BINARY, PEERS, Lab, free_port, peer, require, wait_for

SIMULATOR = BINARY.parent / "fleet"
RANKS_PER_HOST = 8
HOSTS_PER_PROCESS = 4096
# Ten times the rate of the replay, so that rarer stacks are caught.
RECORDING_HZ = 999
WINDOWS = {"healthy": 10, "slow": 6, "hang": 6}
PATIENCE = 600


def record(lab: Lab, path: Path, job: list[object], windows: int, **env: str) -> None:
    """Run a job under a real agent, and keep what that sends once the job has printed "ready"."""
    address = f"127.0.0.1:{free_port()}"
    recorder = lab.spawn(SIMULATOR, "record", path, address, f"windows={windows}")
    recorder.wait_for_output("listening")
    launcher = lab.spawn(*job, env=env)
    try:
        agent = lab.start(
            "agent", "--coordinator", address, "--pid", launcher.pid, "--hz", RECORDING_HZ
        )
        wait_for(lambda: "ready" in launcher.out or launcher.poll(), "the job", PATIENCE)
        assert launcher.poll() is None, launcher.err
        recorder.send_signal(signal.SIGUSR1)
        assert recorder.wait(PATIENCE) == 0, recorder.err
        agent.kill_group()
    finally:
        launcher.stop()  # torchrun's ranks are in sessions of their own.


def describe(path: Path) -> dict[str, int]:
    """A recording's on-CPU samples, their stacks, and those seen once. Empty if it is unusable."""
    result = subprocess.run([SIMULATOR, "describe", path], capture_output=True, check=False)
    return json.loads(result.stdout) if result.returncode == 0 else {}


def recording(scenario: str = "healthy") -> Path:
    """Two PyTorch ranks that are "healthy", or of which one is "slow" or in a "hang".

    It takes a minute or two to make, and is then kept beside the peers. Delete it to record anew.
    """
    require(SIMULATOR.exists(), "needs the fleet simulator: run `make fleet`")
    path = PEERS / "fleet" / scenario
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if describe(path):
            return path
        with tempfile.TemporaryDirectory(prefix="rankscope-fleet-") as folder:
            lab = Lab(Path(folder))
            job = [
                *(peer("torch", "torchrun"), "--nproc-per-node", 2),
                *("--master-addr", "127.0.0.1", "--master-port", free_port()),
                *(lab.script(Path(__file__).with_name("job.py").read_text(), "train.py"), scenario),
            ]
            env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
            try:
                record(lab, path, job, WINDOWS[scenario], **env, **client_env(lab, peer("torch")))
            finally:
                for process in lab.processes:
                    process.kill_group()
    return path


class Fleet:
    """The job "fleet", on hosts of eight ranks that dial the lab's coordinator.

    `source` is a scenario of recording(), or a recording's path. `odd_rank` is the one that is slow
    or hangs. In "healthy", every rank keeps a core busy. `rare_stacks` widens the variety.
    With `columns`, the ranks of a hang also send collectives, in a mesh of 8 by `columns` by the
    rest. The odd rank is absent from one, and if it `skips` it has gone on to wait in another.
    With `encoded`, each host repeats so many windows that it has encoded in advance.
    """

    def __init__(
        self,
        lab: Lab,
        ranks: int,
        source: str | Path = "healthy",
        odd_rank: int = -1,
        rare_stacks: int = 0,
        job: str = "fleet",
        columns: int = 0,
        skips: bool = False,
        encoded: int = 0,
    ) -> None:
        self.lab, self.ranks, self.job = lab, ranks, job
        self.hosts = -(-ranks // RANKS_PER_HOST)
        path = source if isinstance(source, Path) else recording(source)
        self.processes = [
            lab.spawn(
                *(SIMULATOR, "replay", path, lab.address, f"job={job}", f"ranks={ranks}"),
                *(f"first-host={first}", f"hosts={min(HOSTS_PER_PROCESS, self.hosts - first)}"),
                *(f"odd-rank={odd_rank}", f"busy={int(odd_rank < 0)}"),
                *(f"rare-stacks={rare_stacks}", f"columns={columns}", f"skips={int(skips)}"),
                f"encoded={encoded}",
            )
            for first in range(0, self.hosts, HOSTS_PER_PROCESS)
        ]

    def report(self) -> Counter[str]:
        """As of the last second: hosts `connected`; batches `queued` and `dropped`; and the
        `batches`, on-CPU `samples`, `rows`, `series` and `events` sealed so far."""
        total: Counter[str] = Counter()
        for process in self.processes:
            assert process.poll() in (None, 0), process.err
            for line in process.out.split("\n")[-2:-1]:
                total.update(json.loads(line))
        return total

    def wait_until_stored(self, timeout: float = PATIENCE) -> None:
        """Wait until every host is connected, and has had its ranks and first samples stored."""

        def stored() -> bool:
            now = self.report()
            done = now["batches"] - now["queued"]
            return now["connected"] == self.hosts and done >= 2 * self.hosts

        wait_for(stored, f"{self.hosts} hosts", timeout)

    def stop(self, timeout: float = PATIENCE) -> Counter[str]:
        """Seal no more, wait until all is stored, and return the last report."""
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            process.wait(timeout)
        return self.report()
