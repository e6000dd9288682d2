"""Role keys, their rotation, and what strangers get."""

import contextlib
import os
import resource
import socket
import stat

import pytest
from harness import PYTHON, TIMEOUT, rank_env, require, wait_for

HOLD_SECRET = """
    import time
    def wait(password):
        time.sleep(600)
    wait("hunter2")
"""
HANDSHAKES_MAX = 4096


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def write_role_keys(lab):
    for role in ("agent", "reader"):
        lab.run("key", "--role", role, "-o", f"{role}.key")


def start_job(lab):
    coordinator = lab.coordinator()
    write_role_keys(lab)
    rank = lab.spawn(PYTHON, lab.script(HOLD_SECRET), env=rank_env(0, 1))
    agent = lab.agent("--pid", rank.pid, "--key", "agent.key")
    lab.wait_for_ranks(1, "--key", "reader.key")
    return coordinator, agent


def test_a_reader_sees_stacks_but_no_variables(lab):
    start_job(lab)
    wait_for(lambda: "hunter2" in lab.run("dump", "--locals").stdout, "the rank to park")
    assert "hunter2" in lab.run("query", "SELECT repr FROM pyspy_local_variables").stdout

    reader = ("--key", "reader.key")
    dump = lab.run("dump", "--json", *reader).stdout
    assert '"wait"' in dump and "hunter2" not in dump
    assert lab.json("query", "SELECT name FROM pyspy_frames", *reader)["rows"]
    for request in (
        ("dump", "--locals"),
        ("query", "SELECT repr FROM pyspy_local_variables"),
        ("query", "WITH v AS (SELECT * FROM main.PYSPY_LOCAL_VARIABLES) SELECT count(repr) FROM v"),
        ("query", "SELECT 1 FROM dumps WHERE EXISTS (SELECT 1 FROM pyspy_local_variables)"),
        ("query", "SELECT 1 FROM (SELECT 'x' AS repr) NATURAL JOIN pyspy_local_variables"),
        ("query", "SELECT 1 FROM (SELECT 'x' AS repr) JOIN pyspy_local_variables USING (repr)"),
    ):
        assert "a reader's key cannot read variables" in lab.run(*request, *reader, status=1).stderr

    lab.script(lab.run("dump", "--format", "py-spy").stdout, "dump.json")
    assert "cannot import" in lab.run("import", "dump.json", *reader, status=1).stderr


def test_a_key_of_the_wrong_role_is_explained(lab):
    lab.coordinator()
    write_role_keys(lab)
    for command, key, expected in (
        (["status"], "agent.key", "an agent's key, which cannot read"),
        (
            ["agent", "--coordinator", lab.address, "--pid", lab.processes[0].pid],
            "reader.key",
            "cannot send",
        ),
        (["coordinator", "--data", "b", "--listen", ":0"], "agent.key", "cannot run a coordinator"),
        (["key", "--role", "reader"], "agent.key", "cannot give another role's"),
        (["key", "--rotate"], "reader.key", "cannot change the master"),
        (["key", "--role", "agent", "-o", lab.key], lab.key, "is the key that this derives from"),
    ):
        assert expected in lab.run(*command, "--key", key, status=1).stderr
    lab.run("key", "--rotate", "--retire", status=2)

    text = (lab.dir / "reader.key").read_text()
    for damaged in (text[:-9], text.replace("key-1", "key-2"), text + "x", text * 5):
        (lab.dir / "reader.key").write_text(damaged)
        assert "is not a key file" in lab.run("status", "--key", "reader.key", status=1).stderr
    (lab.dir / "reader.key").write_text(" " + text.replace("\n", "\r\n"))
    assert lab.json("status", "--key", "reader.key")["live"]
    lab.script(lab.run("key").stdout, "copy.key")
    assert lab.json("status", "--key", "copy.key")["live"]


def test_keys_rotate_under_a_running_job(lab):
    coordinator, agent = start_job(lab)
    lab.run("key", "--role", "reader", "-o", "old.key")
    lab.run("key", "--rotate")
    assert lab.json("dump")["dumps"]  # Whether or not the coordinator has the new key yet.
    coordinator.wait_for_output("accepting the 2 keys")
    assert lab.json("dump", "--key", "old.key")["dumps"]

    write_role_keys(lab)
    lab.run("key", "--retire")
    coordinator.wait_for_output("accepting the 1 key")
    assert "wrong key" in lab.run("status", "--key", "old.key", status=1).stderr
    wait_for(lambda: lab.run("dump", "--key", "reader.key", status=None).returncode == 0)
    assert agent.stop() == 0
    assert lab.json("query", "SELECT * FROM gaps")["rows"] == []

    lab.key.write_text("damaged")
    coordinator.wait_for_output("keeping the keys in use")
    assert lab.json("status", "--key", "reader.key")["live"]


def test_an_agent_left_with_a_retired_key_spools_until_it_gets_the_new_one(lab):
    coordinator, agent = start_job(lab)
    lab.run("key", "--rotate")
    lab.run("key", "--retire")
    agent.wait_for_output("wrong key")
    assert [rank["state"] for rank in lab.ranks()] == ["unreachable"]
    write_role_keys(lab)
    agent.wait_for_output("is receiving")
    assert agent.stop() == 0
    assert lab.json("query", "SELECT * FROM gaps")["rows"] == []


def test_every_file_is_private_whatever_the_umask(lab):
    loose = {"preexec_fn": lambda: os.umask(0)}
    coordinator = lab.coordinator(**loose)
    lab.run("key", "--role", "agent", "-o", "agent.key", **loose)
    rank = lab.spawn(PYTHON, "-c", "while True: pass", env=rank_env(0, 1))
    lab.agent("--pid", rank.pid, **loose)
    lab.wait_for_ranks(1)
    coordinator.kill_group()
    wait_for(lambda: list(lab.data.glob("spool/*/*/[1-9]*")), "a batch in the spool")
    paths = [lab.data, *lab.data.rglob("*"), lab.key, lab.key.parent, lab.dir / "agent.key"]
    assert {"store.db", "store.db-wal", "token", "lock"} <= {path.name for path in paths}
    assert [path for path in paths if path.name != "draft" and mode_of(path) & 0o077] == []


@pytest.fixture
def many_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    require(hard > HANDSHAKES_MAX + 500, "needs a higher hard limit on descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_silent_callers_are_bounded_and_do_not_lock_readers_out(lab, many_descriptors):
    coordinator = lab.coordinator()
    address = ("127.0.0.1", int(lab.address.rpartition(":")[2]))
    with contextlib.ExitStack() as silent:
        for _ in range(HANDSHAKES_MAX + 200):
            silent.enter_context(socket.create_connection(address, TIMEOUT))
        wait_for(lambda: lab.run("status", status=None).returncode == 0, "a reader to get in")
        assert len(os.listdir(f"/proc/{coordinator.pid}/fd")) < HANDSHAKES_MAX + 150
