"""--retention and --max-disk, and stores that are damaged."""

import json

import pytest
from harness import PYTHON, wait_for

SPIN = "import time\nwhile time.process_time() < 0.3: pass"


def rows(lab, table):
    return lab.json("query", f"SELECT count(*) AS n FROM {table}")["rows"][0]["n"]


def import_dump(lab, dump_id, frames=1):
    stack = [
        {"name": f"{dump_id}-{depth}-" + "x" * 500, "filename": "a.py", "line": depth}
        for depth in range(frames)
    ]
    thread = {"pid": 1, "thread_id": 1, "active": True, "owns_gil": False, "frames": stack}
    lab.run("import", lab.script(json.dumps([thread]), "dump.json"), "--dump-id", dump_id)


def test_everything_expires_with_its_dictionaries(lab):
    lab.run("run", "--", PYTHON, "-c", SPIN)
    import_dump(lab, "old")
    tables = ["ranks", "samples", "stack_frames", "raw_frames", "pyspy_dumps", "raw_dump_frames"]
    assert all(rows(lab, table) for table in tables)

    lab.coordinator("--retention", "1s")
    wait_for(lambda: not any(rows(lab, table) for table in tables), "the data to expire")
    assert lab.json("query", "SELECT * FROM retention")["rows"][0]["kept_since_ns"] > 0


def test_the_disk_limit_drops_the_oldest_and_says_so(lab):
    coordinator = lab.coordinator("--max-disk", "4M")
    for number in range(20):
        import_dump(lab, f"dump-{number:02}", frames=400)
        assert sum(path.stat().st_size for path in lab.data.glob("store.db*")) <= 4 << 20
    kept = [row["dump_id"] for row in lab.json("query", "SELECT dump_id FROM dumps")["rows"]]
    assert "dump-19" in kept and "dump-00" not in kept
    assert "reached --max-disk" in coordinator.err


def test_a_limit_that_no_store_fits_in_is_refused(lab):
    assert "at least 4M" in lab.run("coordinator", "--max-disk", "1M", status=None).stderr


@pytest.mark.parametrize("damage", ["emptied", "halved", "overwritten"])
def test_a_damaged_store_is_named_and_left_alone(lab, damage):
    import_dump(lab, "one", frames=100)
    store = lab.data / "store.db"
    whole = store.read_bytes()
    damaged = {
        "emptied": b"",
        "halved": whole[: len(whole) // 2],
        "overwritten": b"\xff" * 4096 + whole[4096:],
    }[damage]
    store.write_bytes(damaged)
    listen = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    for command in (["coordinator", *listen], ["query", "SELECT * FROM pyspy_frames"]):
        error = lab.run(*command, status=1).stderr
        assert "store.db is damaged" in error and "Move it aside" in error
    assert store.read_bytes() == damaged

    store.rename(lab.data / "aside.db")
    lab.coordinator()
    assert rows(lab, "dumps") == 0
