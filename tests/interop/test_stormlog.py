"""Markers and gauges equal those of the real Stormlog, field by field."""

import json
import random
import subprocess
from collections import Counter

import event_streams
import pytest
from harness import ROOT, peer

SEEDS = 120
GAUGES = [
    *(f"allocator_{name}_bytes" for name in ("allocated", "reserved", "active", "inactive")),
    *(f"device_{name}_bytes" for name in ("used", "free", "total")),
    *("allocator_change_bytes", "session_id", "rank", "host", "pid", "collector", "device_id"),
    *("timestamp_ns", "event_type"),
]


def stormlog(script, *args, **run):
    command = [peer("stormlog"), ROOT / "tests" / "jobs" / script, *args]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=300, **run).stdout


def oracle(groups):
    paths = json.dumps([[str(path) for path in group] for group in groups])
    return json.loads(stormlog("stormlog_oracle.py", input=paths.encode()))


def canonical(values):
    """Each as text that tells true from 1, though not 1.0 from 1, as JSON does not."""

    def number(text):
        return int(float(text)) if float(text).is_integer() else float(text)

    values = json.loads(json.dumps(values), parse_float=number)
    return sorted(json.dumps(value, sort_keys=True) for value in values)


def assert_same(ours, theirs, what):
    """Stormlog leaves the order of markers that sort alike to a hash of their sessions."""

    def keys(markers):
        return [[m[key] for key in ("start_ns", "rank", "kind", "label")] for m in markers]

    assert canonical(ours) == canonical(theirs), what
    assert keys(ours) == keys(theirs), what


def assert_imported_alike(lab, paths, expected, gauges=True):
    data = ("--data", lab.dir / f"data-{len(list(lab.dir.iterdir()))}")
    lab.run("import", *paths, *data)
    assert_same(lab.json("markers", *data)["markers"], expected["markers"], paths)
    rows = lab.json("query", "SELECT * FROM timeline_markers", *data)["rows"]
    for row in rows:
        row["metadata"] = json.loads(row["metadata"])
        del row["job"]
    assert canonical(rows) == canonical(expected["markers"]), paths
    if gauges:
        rows = lab.json("query", f"SELECT {', '.join(GAUGES)} FROM memory_gauges", *data)["rows"]
        events = [{key: event[key] for key in GAUGES} for event in expected["events"]]
        assert canonical(rows) == canonical(events), paths


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracked")
    stormlog("stormlog_tracked.py", folder)
    return folder


def test_every_form_that_the_trackers_save(lab, tracked):
    exports, sinks = sorted(tracked.glob("*.json")), sorted(tracked.glob("sinks/*"))
    (bundle,) = tracked.glob("dumps/*")
    segment = sinks[1] / "segment-000001.jsonl"
    exported, sunk, dumped, part = oracle([exports, sinks, [bundle / "events.json"], [segment]])
    assert {(m["kind"], m["event_type"]) for m in sunk["markers"]} == {
        *(("lifecycle", "start"), ("lifecycle", "stop"), ("phase", "phase"), ("oom", "error")),
        *(("collector", "collector_degraded"), ("collector", "collector_recovered")),
        *(("alert", "warning"), ("alert", "critical")),
    }
    assert {marker["rank"] for marker in sunk["markers"]} == {0, 1, 2}
    for paths, expected in (
        (exports, exported),
        (sorted(tracked.glob("*.csv")), exported),
        (sinks, sunk),
        ([tracked], sunk),
        ([sink / "manifest.json" for sink in sinks], sunk),
        (sorted(tracked.glob("sinks/*/*")), sunk),
        ([segment], part),
        ([bundle], dumped),
    ):
        assert_same(lab.json("markers", *paths)["markers"], expected["markers"], paths)
        assert_imported_alike(lab, paths, expected, gauges=expected is not dumped)


def test_a_sink_that_a_crash_cut_short(lab, tracked):
    text = (tracked / "sinks" / "rank1" / "segment-000001.jsonl").read_text()
    paths = [lab.dir / f"cut-{size}.jsonl" for size in range(7, len(text), len(text) // 12)]
    for path in paths:
        path.write_text(text[: int(path.stem[4:])])
    for path, expected in zip(paths, oracle([path] for path in paths)):
        assert_same(lab.json("markers", path)["markers"], expected["markers"], path)


def test_random_streams_with_lost_and_shuffled_events(lab):
    paths, versions = [], [(0, 2, 3, 4)[seed % 4] for seed in range(SEEDS)]
    for seed, version in enumerate(versions):
        source = random.Random(seed)
        events = event_streams.stream(source, version)
        paths.append(event_streams.save(source, events, lab.dir / f"seed-{seed}"))
    seen = Counter()
    for seed, expected in enumerate(oracle([path] for path in paths)):
        path = paths[seed]
        assert_same(lab.json("markers", path)["markers"], expected["markers"], path)
        if seed < SEEDS // 4 and expected["events"]:
            assert_imported_alike(lab, [path], expected, gauges=versions[seed] > 0)
        seen.update((m["kind"], m["metadata"].get("synthetic_end")) for m in expected["markers"])
    assert len(seen) == 6 and min(seen.values()) > 100, seen
