"""What `dump` prints for a hung job, through an agent and alone."""

import json
import os
import signal

import pytest
from harness import PYTHON, process_state, require_root, wait_for

HUNG_JOB = """
    import os, threading, time

    def load_batch(step):
        print("hung")
        time.sleep(600)

    def all_reduce(step):
        print("hung")
        time.sleep(600)

    for rank in range(4):
        if not os.fork():
            os.environ.update(RANK=str(rank), WORLD_SIZE="4", TORCHELASTIC_RUN_ID="hang")
            threading.Thread(target=threading.Event().wait, name="heartbeat", daemon=True).start()
            (load_batch if rank == 2 else all_reduce)(41 if rank else 40)
    time.sleep(600)
"""


def hang(lab, *before):
    job = lab.spawn(*before, PYTHON, lab.script(HUNG_JOB))
    job.wait_for_output("hung", 4)
    return job.pid


def settled_dump(lab, *args):
    """The text of a dump, once every rank has gone to sleep."""

    def asleep():
        text = lab.run("dump", *args).stdout
        return "ranks 0-1,3: " in text and "running" not in text and text

    return wait_for(asleep, "every rank to sleep")


@pytest.mark.parametrize("alone", [True, False], ids=["pid", "agent"])
def test_an_ordinary_user_sees_the_odd_rank_first(user_lab, alone):
    if alone:
        where = ["--pid", hang(user_lab)]
    else:
        where = []
        hang(user_lab, user_lab.binary, "run", "--")
        user_lab.wait_for_ranks(4)
    odd, rest, idle = settled_dump(user_lab, *where).split("\n\n")
    assert odd.startswith('rank 2: "MainThread", sleeping')
    assert "load_batch (job.py:5)" in odd
    assert "all_reduce (job.py:9)" in rest
    assert "nanosleep" in rest
    assert '4 "heartbeat" in ranks 0-3' in idle
    assert "step" not in rest
    with_locals = user_lab.run("dump", "--python-only", "--locals", *where).stdout
    assert "step = 40  (rank 0)\n        step = 41  (ranks 1,3)" in with_locals
    assert user_lab.data.exists() != alone


def test_json_has_every_thread_and_a_stopped_rank_stays_stopped(lab, sampler):
    where = ["--pid", hang(lab), "--sampler", sampler]
    settled_dump(lab, *where)
    (victim,) = lab.json("dump", *where, "--ranks", "3")["dumps"]
    os.kill(victim["pid"], signal.SIGSTOP)
    wait_for(lambda: process_state(victim["pid"]) == "T", "the rank to stop")

    dump = lab.json("dump", *where)
    assert [group["ranks"] for group in dump["groups"]] == ["2", "3", "0-1"]
    assert (dump["failed"], dump["missing"]) == ([], "")
    assert len({process["dump_id"] for process in dump["dumps"]}) == 4
    threads = {t["thread_name"]: t for t in dump["dumps"][3]["stack_traces"]}
    assert set(threads) == {"MainThread", "heartbeat"}
    assert {"python", "native"} <= {frame["kind"] for frame in threads["MainThread"]["frames"]}
    assert process_state(victim["pid"]) == "T"


def test_the_py_spy_format_has_py_spys_keys_and_can_be_imported(lab):
    job = lab.spawn(PYTHON, "-c", "import time; print('hung'); time.sleep(600)")
    job.wait_for_output("hung")
    assert lab.json("dump", "--pid", job.pid)["dumps"][0]["rank"] is None
    lab.run("dump", "--pid", job.pid, "--python-only", "--format", "py-spy", "-o", "dump.json")
    (thread,) = json.loads((lab.dir / "dump.json").read_text())
    assert " ".join(thread) == (
        "pid thread_id thread_name os_thread_id active owns_gil frames process_info"
    )
    (frame,) = thread["frames"]
    assert " ".join(frame) == (
        "name filename module short_filename line locals is_entry is_shim_entry"
    )
    lab.run("import", "dump.json")
    assert lab.json("query", "SELECT name FROM pyspy_frames")["rows"] == [{"name": "<module>"}]


def test_a_process_that_may_not_be_read_is_named_with_the_remedy(lab, user_lab):
    require_root("a process of another user")
    job = lab.spawn("sleep", "600")
    result = user_lab.run("dump", "--pid", job.pid, "--json", status=1)
    assert json.loads(result.stdout)["failed"][0]["pid"] == job.pid
    assert "root" in result.stderr


def test_a_selection_that_matches_no_rank_is_an_error(lab):
    assert "--ranks" in lab.run("dump", "--pid", hang(lab), "--ranks", "9", status=1).stderr
