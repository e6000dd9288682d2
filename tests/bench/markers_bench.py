"""What phases cost the store at 16,384 ranks, and how fast files are read, beside Stormlog."""

import json
import random
import subprocess
import tempfile
from pathlib import Path

import event_streams
from harness import BINARY, Lab, peer
from measure import Cost, verdict

RANKS, WINDOWS, STEPS = 16384, 13, 5
EVENTS = 100_000


def fill(folder, steps):
    """The count and seconds of each thing that the program timed, and the size of its store."""
    data = folder / f"steps-{steps}"
    command = [BINARY.parent / "markers_cost", data, *map(str, (RANKS, WINDOWS, steps))]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    timed = {name: (int(count), float(seconds)) for name, count, seconds in map(str.split, lines)}
    return timed, (data / "store.db").stat().st_size


def measure_store(folder):
    (bare, bare_size), (timed, size) = fill(folder, 0), fill(folder, STEPS)
    rank_seconds, seconds = timed.pop("ingest")
    print(f"{RANKS} ranks with {4 * STEPS / 5:g} phases a second each, for {5 * WINDOWS} s")
    print(f"storing     {1e6 * (seconds - bare['ingest'][1]) / rank_seconds:6.1f} us a rank-second")
    print(f"disk        {(size - bare_size) / (RANKS * WINDOWS * STEPS * 4):6.1f} bytes a phase")
    for name, (count, seconds) in timed.items():
        print(f"{name:11} {1000 * seconds:6.0f} ms for {count} markers")


def measure_files(folder):
    source, lines = random.Random(1), []
    while len(lines) < EVENTS:
        session = f"session-{len(lines)}"
        lines += [json.dumps({**e, "session_id": session}) for e in event_streams.stream(source, 4)]
    path = folder / "events.jsonl"
    path.write_text("\n".join(lines[:EVENTS]) + "\n")
    print(f"\n{EVENTS} events, {path.stat().st_size / 1e6:.0f} MB")
    derive = (
        "import sys, stormlog.telemetry as t, stormlog.timeline_markers as m\n"
        "for s in t.load_telemetry_sessions(sys.argv[1]): m.derive_session_timeline_markers(s)"
    )
    costs, lab = {}, Lab(folder)
    del lines
    for name, command in {
        "Stormlog": (peer("stormlog"), "-c", derive, path),
        "markers": (BINARY, "markers", "--json", path),
        "import": (BINARY, "import", path),
    }.items():
        costs[name] = Cost()
        costs[name].collect(lab.spawn(*command))
        print(f"{name:11} {costs[name].cpu_seconds:6.1f} s of CPU")
    return costs["markers"].cpu_seconds < costs["Stormlog"].cpu_seconds


def run():
    with tempfile.TemporaryDirectory(prefix="rankscope-bench-") as folder:
        measure_store(Path(folder))
        return verdict("files are read with less CPU than by Stormlog", measure_files(Path(folder)))
