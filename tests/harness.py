"""What the end-to-end and interop tests share: real rankscope processes, and waiting for them."""

from __future__ import annotations

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pytest

T = TypeVar("T")

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / ".peers"
BINARY = Path(os.environ.get("TEST_BINARY", ROOT / "build" / "rankscope")).resolve()
# The system's interpreter, since a virtual environment may lie where only its owner can read it.
PYTHON = shutil.which("python3", path="/usr/bin:/usr/local/bin") or sys.executable
TIMEOUT = 30.0
NOBODY = 65534
# Set by `make e2e-unprivileged`, in which root runs the tests but an ordinary user runs rankscope.
UNPRIVILEGED = os.environ.get("TEST_UNPRIVILEGED") == "1"
PRIVILEGED = os.geteuid() == 0 and not UNPRIVILEGED


def require(condition: object, reason: str) -> None:
    """Skip the test if a peer or privilege is missing. In CI that is a failure."""
    if condition:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must not skip this: {reason}")
    pytest.skip(reason)


def require_root(why: str = "the BPF sampler") -> None:
    if UNPRIVILEGED:
        pytest.skip(f"needs root for {why}")
    require(PRIVILEGED, f"needs root for {why}")


def peer(name: str, program: str = "python") -> str:
    """A program that `make interop` installed, such as peer("torch", "py-spy")."""
    path = PEERS / name / "bin" / program
    require(path.exists(), f"needs {name}/bin/{program}: run `make interop`")
    return str(path)


def wait_for(condition: Callable[[], T], what: str = "", timeout: float = TIMEOUT) -> T:
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {timeout:g} s for {what or condition}")
        time.sleep(0.05)
    return value


_port_claims: list[socket.socket] = []


def free_port() -> int:
    """A port that stays free while its server is down.

    It is below those that the kernel hands out, and claimed against other test processes.
    """
    while True:
        port = random.SystemRandom().randrange(12000, 29000)
        claim = socket.socket(socket.AF_UNIX)
        with socket.socket() as probe, contextlib.suppress(OSError):
            claim.bind(f"\0rankscope-test-port-{port}")
            probe.bind(("", port))
            _port_claims.append(claim)
            return port
        claim.close()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def process_state(pid: int) -> str:
    """The letter in /proc/PID/stat, or "" once the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1].decode()
    except OSError:
        return ""


def rank_env(rank: int, world_size: int, job: str = "job") -> dict[str, str]:
    """The variables that torchrun gives a rank on one host."""
    return {
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "WORLD_SIZE": str(world_size),
        "TORCHELASTIC_RUN_ID": job,
    }


def parse_folded(text: str) -> dict[tuple[str, ...], int]:
    stacks: dict[tuple[str, ...], int] = {}
    for line in text.splitlines():
        frames, _, value = line.rpartition(" ")
        stack = tuple(frames.split(";"))
        stacks[stack] = stacks.get(stack, 0) + int(value)
    return stacks


class Process(subprocess.Popen):
    """A background process in a session of its own, whose output is kept in files."""

    def __init__(self, argv: list[str], log: Path, **popen: Any) -> None:
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            super().__init__(argv, start_new_session=True, **{**defaults, **popen})

    @property
    def out(self) -> str:
        return self._out.read_text(errors="replace")

    @property
    def err(self) -> str:
        return self._err.read_text(errors="replace")

    def wait_for_output(self, text: str, count: int = 1) -> None:
        """Wait until `text` has appeared `count` times on standard output or error."""

        def appeared() -> bool:
            ended = self.poll() is not None
            found = (self.out + self.err).count(text) >= count
            assert found or not ended, f"{self.args} ended without {text!r}:\n{self.err}"
            return found

        wait_for(appeared, f"{text!r} from {self.args}")

    def stop(self, timeout: float = TIMEOUT) -> int:
        """Ask it to end, and return its exit status."""
        self.terminate()
        return self.wait(timeout)

    def kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait(TIMEOUT)


class Lab:
    """A scratch folder that is home and working directory, so also holds the key and the data.

    Everything started through it runs as `user`, and is killed when the test ends.
    """

    def __init__(self, folder: Path, user: int | None = None) -> None:
        self.dir = folder
        self.data = folder / "rankscope-data"
        self.key = folder / ".config" / "rankscope" / "key"
        self.binary = BINARY
        self.address = ""
        self.http = ""
        self.processes: list[Process] = []
        self._as_user: dict[str, Any] = {}
        if user is not None:
            os.chown(folder, user, user)
            self.binary = Path(shutil.copy(BINARY, folder / "rankscope"))
            self._as_user = {"user": user, "group": user, "extra_groups": []}

    def _popen(self, env: Mapping[str, str] | None, popen: dict[str, Any]) -> dict[str, Any]:
        kept = {k: v for k, v in os.environ.items() if k in ("PATH", "ASAN_OPTIONS")}
        base = {**kept, "HOME": str(self.dir), "LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1"}
        return {"cwd": self.dir, "env": {**base, **(env or {})}, **self._as_user, **popen}

    def script(self, source: str, name: str = "job.py") -> str:
        """Write a program, and return its path."""
        path = self.dir / name
        path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        return str(path)

    def spawn(self, *argv: object, env: Mapping[str, str] | None = None, **popen: Any) -> Process:
        """Start any program in the background."""
        log = self.dir / f"process-{len(self.processes)}"
        self.processes.append(Process([str(a) for a in argv], log, **self._popen(env, popen)))
        return self.processes[-1]

    def start(self, *args: object, **spawn: Any) -> Process:
        """Start rankscope in the background."""
        return self.spawn(self.binary, *args, **spawn)

    def run(
        self,
        *args: object,
        status: int | None = 0,
        env: Mapping[str, str] | None = None,
        **popen: Any,
    ) -> subprocess.CompletedProcess:
        """Run rankscope to its end, and check its exit status unless that is None."""
        settings = {"capture_output": True, "text": True, "timeout": 2 * TIMEOUT, **popen}
        if "input" not in settings:
            settings.setdefault("stdin", subprocess.DEVNULL)
        argv = [str(a) for a in (self.binary, *args)]
        result = subprocess.run(argv, check=False, **self._popen(env, settings))
        assert status in (None, result.returncode), (
            f"{args} gave {result.returncode}, not {status}:\n{result.stderr}"
        )
        return result

    def json(self, *args: object, **run: Any) -> Any:
        return json.loads(self.run(*args, "--json", **run).stdout)

    def folded(self, *args: object) -> dict[tuple[str, ...], int]:
        """A profile, as the value of each stack."""
        return parse_folded(self.run("profile", "--format", "folded", *args).stdout)

    def ranks(self, *args: object) -> list[dict[str, Any]]:
        """The ranks in `status` that have a process; none while there is no answer yet."""
        result = self.run("status", "--json", *args, status=None)
        jobs = json.loads(result.stdout)["jobs"] if result.stdout else []
        return [{**job, **rank} for job in jobs for rank in job["ranks"] if rank.get("pid")]

    def wait_for_ranks(self, count: int, *args: object, samples: int = 0) -> list[dict[str, Any]]:
        """Wait until exactly `count` ranks show, each with at least so many samples."""

        def arrived() -> list[dict[str, Any]]:
            ranks = self.ranks(*args)
            enough = len(ranks) == count and all(r["samples"] >= samples for r in ranks)
            return ranks if enough else []

        return wait_for(arrived, f"{count} ranks with {samples} samples each")

    def coordinator(self, *args: object, **spawn: Any) -> Process:
        """Start a coordinator at `address` and `http`, which stay the same over a restart."""
        self.address = self.address or f"127.0.0.1:{free_port()}"
        self.http = self.http or f"127.0.0.1:{free_port()}"
        process = self.start(
            "coordinator", "--listen", self.address, "--http", self.http, *args, **spawn
        )
        port = int(self.address.rpartition(":")[2])
        wait_for(lambda: process.poll() is not None or is_listening(port), "the coordinator")
        assert process.poll() is None, process.err
        return process

    def agent(self, *args: object, **spawn: Any) -> Process:
        """Start an agent for the coordinator at `address`."""
        return self.start("agent", "--coordinator", self.address, *args, **spawn)

    def close(self) -> None:
        """Kill what is left, and print its messages for the report of a failed test."""
        for process in reversed(self.processes):
            process.kill_group()
            if process.err:
                print(f"--- {process.args}\n{process.err[-4000:]}")
