"""A real kill by the kernel's OOM killer, in a small cgroup below the tests' own."""

import os
from pathlib import Path

import pytest
from harness import PYTHON, rank_env, require, require_root, wait_for

LIMIT = 96 * 2**20
HOG = """
    import os, sys
    sys.stdin.readline()
    if sys.argv[1] == "worker" and os.fork():
        os.wait()
        os.kill(os.getpid(), 9)
    sys.stdin.readline()
    hoard = []
    while len(hoard) < 100:
        hoard.append(b"x" * 2**22)
"""


@pytest.fixture
def cgroup():
    require_root("a memory cgroup")
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    old = [path for _, controllers, path in lines if "memory" in controllers.split(",")]
    own = Path(f"/sys/fs/cgroup/memory{old[0]}" if old else f"/sys/fs/cgroup{lines[-1][2]}")
    require(os.access(own, os.W_OK), "needs a cgroup that it may write to")
    folder = own / f"rankscope-test-{os.getpid()}"
    folder.mkdir()
    try:
        limit = folder / ("memory.limit_in_bytes" if old else "memory.max")
        require(limit.exists(), "needs the memory controller below its own cgroup")
        limit.write_text(str(LIMIT))
        swap = folder / ("memory.swappiness" if old else "memory.swap.max")
        if swap.exists():
            swap.write_text("0")
        yield folder
    finally:
        wait_for(lambda: not (folder / "cgroup.procs").read_text(), "the cgroup to empty")
        folder.rmdir()


@pytest.mark.parametrize("victim", ["rank", "worker"])
def test_an_oom_kill_is_told_from_any_other_sigkill(cgroup, lab, sampler, victim):
    def rows(sql):
        return [tuple(row.values()) for row in lab.json("query", sql)["rows"]]

    lab.coordinator()
    hog = lab.spawn(PYTHON, lab.script(HOG), victim, env=rank_env(0, 2), stdin=-1)
    bystander = lab.spawn("sleep", "600", env=rank_env(1, 2))
    for process in (hog, bystander):
        (cgroup / "cgroup.procs").write_text(str(process.pid))
    lab.agent("--sampler", sampler, "--pid", hog.pid, bystander.pid)
    os.write(hog.stdin.fileno(), b"\n")
    count = 2 + (victim == "worker")
    wait_for(lambda: len(rows("SELECT pid FROM processes")) == count, "the processes")
    os.write(hog.stdin.fileno(), b"\n")
    os.waitid(os.P_PID, hog.pid, os.WEXITED | os.WNOWAIT)
    bystander.kill()
    wait_for(lambda: len(rows("SELECT 1 FROM ranks WHERE end_ns")) == 2, "the ranks to end")
    hog.stdin.close()

    reason, killed = "killed by the kernel for lack of memory", "Rank failed: killed by SIGKILL"
    expected = {
        "rank": [(0, "oom", f"OOM detected: {reason}")],
        "worker": [(0, "oom", f"OOM detected: a worker was {reason}"), (0, "alert", killed)],
    }
    assert rows(
        "SELECT rank, kind, label FROM timeline_markers"
        " WHERE severity = 'critical' AND rank IS NOT NULL AND metadata ->> 'exit_signal' = 9"
        " ORDER BY start_ns"
    ) == [*expected[victim], (1, "alert", killed)]
