"""One coordinator under a simulated fleet that replays a real PyTorch job.

SCALE_RANKS (16384), SCALE_SECONDS (600) and SCALE_RARE_STACKS (100000) size the run, and
SCALE_FLAGS go to the coordinator. Several sizes, as in SCALE_RANKS=1638,16384, run in turn. At
16,384 ranks the last release runs first, for a minute. A larger fleet is encoded in advance.
"""

import os
import re
import statistics
import subprocess
import time
from pathlib import Path

from fleet import Fleet, describe, recording
from harness import wait_for
from measure import scratch_lab, thread_seconds, verdict
from released import released_binary

SIZES = [int(size) for size in os.environ.get("SCALE_RANKS", "16384").split(",")]
SECONDS = float(os.environ.get("SCALE_SECONDS", "600"))
RARE_STACKS = int(os.environ.get("SCALE_RARE_STACKS", "100000"))
FLAGS = os.environ.get("SCALE_FLAGS", "").split()
REPEATS = 5
USUAL_RANKS = 16384
RELEASE_SECONDS = 60
CATCH_UP_SECONDS = 60  # After the start, in which all ranks and stacks are new at once.


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mb(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 976.5625


def wire_bytes(lab):
    """Both ways, with TLS but without TCP's and IP's headers."""
    port = lab.address.rpartition(":")[2]
    sockets = subprocess.check_output(["ss", "-tinH", f"sport = :{port}"], text=True)
    return sum(map(int, re.findall(r"bytes_(?:sent|received):(\d+)", sockets)))


def disk_bytes(lab):
    return (lab.data / "store.db").stat().st_size


def timed(lab, *args):
    """The seconds that a whole command takes, as its median and its slowest of several runs."""
    times = []
    for _ in range(REPEATS):
        began = time.monotonic()
        lab.run(*args, capture_output=False, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        times.append(time.monotonic() - began)
        time.sleep(1.7)  # So that the runs meet different moments of the coordinator's cycle.
    print(f"  {' '.join(args):<42} {statistics.median(times):6.3f} s, at most {max(times):.3f} s")
    return statistics.median(times)


def hold(lab, coordinator, fleet, duration):
    """Let the fleet run. Returns the coordinator's cores, its busiest thread's, and the backlog."""

    def gauges():
        return time.monotonic(), cpu_seconds(coordinator.pid), wire_bytes(lab), disk_bytes(lab)

    def simulator_seconds():
        return sum(cpu_seconds(process.pid) for process in fleet.processes)

    threads, simulated = thread_seconds(coordinator.pid), simulator_seconds()
    before, sealed, queued = gauges(), fleet.report(), 0
    while time.monotonic() < before[0] + duration:
        time.sleep(1)
        queued = max(queued, fleet.report()["queued"])
    seconds, cpu, wire, disk = (now - then for now, then in zip(gauges(), before))
    sealed, each = fleet.report() - sealed, fleet.ranks * seconds
    rates = ", ".join(
        f"{sealed[k] / each:.1f} {k}" for k in ("samples", "rows", "series", "events")
    )
    print(f"  each rank and second: {rates}")
    print(f"    {wire / each:.0f} bytes on the wire, {disk / each:.0f} on disk,", end="")
    print(f" {cpu / each * 1e6:.1f} us of the coordinator's CPU")
    threads = thread_seconds(coordinator.pid) - threads
    parts = ", ".join(f"{name} {spent / seconds:.3f}" for name, spent in threads.most_common(5))
    print(f"  cores: {cpu / seconds:.3f} in all; {parts};", end="")
    print(f" the simulator {(simulator_seconds() - simulated) / seconds:.2f}")
    print(f"  at most {queued} batches waited, of {fleet.hosts} hosts", flush=True)
    return cpu / seconds, max(threads.values()) / seconds, queued


def restart(lab, coordinator, fleet):
    """The seconds from the new coordinator's start until every agent is back."""
    coordinator.kill_group()
    wait_for(lambda: not fleet.report()["connected"], "the agents to notice")
    time.sleep(5)  # Their backoff reaches its longest.
    began = time.monotonic()
    lab.coordinator(*FLAGS)
    wait_for(lambda: fleet.report()["connected"] == fleet.hosts, "the agents", 600)
    return time.monotonic() - began


def start(lab, ranks):
    coordinator = lab.coordinator(*FLAGS)
    fleet = Fleet(lab, ranks, rare_stacks=RARE_STACKS, encoded=2 if ranks > USUAL_RANKS else 0)
    fleet.wait_until_stored()
    wait_for(lambda: fleet.report()["batches"] >= 6 * fleet.hosts, "the first stacks", 600)
    deadline = time.monotonic() + CATCH_UP_SECONDS
    while fleet.report()["queued"] > fleet.hosts / 2 and time.monotonic() < deadline:
        time.sleep(1)
    return coordinator, fleet


def cores_of_release(ranks):
    print("  the release:")
    with scratch_lab() as lab:
        lab.binary = released_binary()
        cores, _, _ = hold(lab, *start(lab, ranks), min(RELEASE_SECONDS, SECONDS))
        timed(lab, "profile")
    print("  this build:")
    return cores


def measure(lab, ranks, released):
    coordinator, fleet = start(lab, ranks)
    cores, busiest, queued = hold(lab, coordinator, fleet, SECONDS)
    if queued >= 2 * fleet.hosts:  # Reads would then measure only the lack of a CPU.
        return [verdict(f"it keeps up: {queued / fleet.hosts:.1f} batches behind, under 2", False)]
    status, profile = timed(lab, "status"), timed(lab, "profile")
    timed(lab, "status", "--json")
    timed(lab, "profile", "--ranks", "7")
    timed(lab, "profile", "--against", "7")
    timed(lab, "metrics")
    dump = timed(lab, "dump")
    memory = peak_mb(coordinator.pid)
    back = restart(lab, coordinator, fleet)
    sealed = fleet.stop()["samples"]
    stored = sum(lab.folded().values())
    ratio = released and cores / released
    return [
        not released or verdict(f"{ratio:.2f} of the release's CPU, at most half", ratio <= 0.5),
        verdict(f"one thread has {busiest / cores:.0%} of it, at most 40%", busiest <= 0.4 * cores),
        verdict(f"{cores:.2f} cores, at most 0.5", cores <= 0.5),
        verdict(f"{memory:.0f} MB at its peak, at most 1,000", memory <= 1000),
        verdict(f"a grouped dump in {dump:.2f} s, at most 1", dump <= 1),
        verdict(f"status in {status * 1000:.0f} ms, at most 200", status <= 0.2),
        verdict(f"a profile of {SECONDS:g} s in {profile:.2f} s, at most 1", profile <= 1),
        verdict(f"all agents back {back:.1f} s after a restart, at most 30", back <= 30),
        verdict(f"{stored:,} samples stored of {sealed:,} sealed", stored == sealed),
    ]


def run():
    source = describe(recording())
    print(
        "The recording has {samples:,} samples in {stacks:,} stacks, {singles:,} seen once.".format(
            **source
        )
    )
    met = []
    for ranks in SIZES:
        print(f"{ranks:,} ranks for {SECONDS:g} s, with {RARE_STACKS:,} rare stacks", flush=True)
        released = cores_of_release(ranks) if ranks == USUAL_RANKS else None
        with scratch_lab() as lab:
            met += measure(lab, ranks, released)
    return all(met)
