"""A simulated fleet: every sample counts once, through rollups, a crash and a full disk."""

import subprocess

import pytest
from fleet import Fleet, record
from harness import PYTHON, rank_env, require_root, wait_for

RANKS = 512
JOB = """
import json
print("ready")
while True:
    json.loads(json.dumps(list(range(1000))))
"""


@pytest.fixture
def small_disk(lab):
    require_root("mounting a small file system")
    lab.data.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", lab.data], check=True)
    yield lab.data
    subprocess.run(["umount", "--lazy", lab.data], check=True)


def rollups(lab):
    return lab.json("query", "SELECT count(*) AS n FROM raw_rollups")["rows"][0]["n"]


@pytest.mark.parametrize("encoded", [0, pytest.param(2, marks=pytest.mark.full)])
def test_stored_equals_sealed(lab, small_disk, encoded):
    recording = lab.dir / "recording"
    record(lab, recording, [PYTHON, lab.script(JOB)], 1, **rank_env(0, 1))
    coordinator = lab.coordinator()
    fleet = Fleet(lab, RANKS, recording, encoded=encoded)
    fleet.wait_until_stored()

    dump = lab.json("dump", "--timeout", "30s")
    assert [each["rank"] for each in dump["dumps"]] == list(range(RANKS))
    stored = lab.json("query", "SELECT count(DISTINCT dump_id) AS n FROM pyspy_frames")
    assert stored["rows"] == [{"n": RANKS}]

    coordinator.kill_group()
    coordinator = lab.coordinator()
    filler = small_disk / "filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(64 << 20))
    coordinator.wait_for_output("Free some space")
    assert len(lab.ranks()) == RANKS, "what is stored can still be read"
    filler.unlink()
    coordinator.wait_for_output("taking samples again")

    wait_for(lambda: rollups(lab), "a rollup", 120)
    sealed = fleet.stop()
    assert sealed["dropped"] == 0
    assert sum(lab.folded().values()) == sealed["samples"] > 0
    one, rest = lab.folded("--ranks", 7), lab.folded("--ranks", f"0-6,8-{RANKS - 1}")
    assert sum(one.values()) + sum(rest.values()) == sealed["samples"]
