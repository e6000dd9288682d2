"""Markers of a running job: those that need no client, and those that a client records."""

import json
import os
import signal
import time

from api import request
from clients import client_env
from harness import PYTHON, rank_env, wait_for

FIELDS = (
    "session_id start_ns end_ns kind source severity label rank local_rank world_size event_type "
    "metadata"
)
WAITER = "import sys; sys.exit(int(sys.stdin.readline()))"


def observed(answer):
    """Without verdicts, which come in their own time."""
    return [m for m in answer["markers"] if m["rank"] is not None or m["kind"] != "alert"]


def markers(lab, *args):
    result = lab.run("markers", "--json", *args, status=None)
    return observed(json.loads(result.stdout)) if result.stdout else []


def wait_for_markers(lab, count, *args):
    return wait_for(lambda: len(found := markers(lab, *args)) >= count and found, f"{args}")


def test_each_way_to_end_is_marked_in_order(lab, sampler):
    lab.coordinator()
    ranks = [lab.spawn(PYTHON, "-c", WAITER, env=rank_env(rank, 4), stdin=-1) for rank in range(4)]
    lab.agent("--sampler", sampler, "--host", "n1", "--pid", *(rank.pid for rank in ranks))
    starts = wait_for_markers(lab, 4)
    assert {(m["kind"], m["event_type"], m["session_id"]) for m in starts} == {
        ("lifecycle", "start", "job/0")
    }
    assert [list(marker) for marker in starts] == [FIELDS.split()] * 4

    before_ns = time.time_ns()
    for rank, end in ((2, signal.SIGSEGV), (0, b"3\n"), (3, b"0\n"), (1, signal.SIGKILL)):
        if isinstance(end, bytes):
            os.write(ranks[rank].stdin.fileno(), end)
        else:
            os.kill(ranks[rank].pid, end)
        os.waitid(os.P_PID, ranks[rank].pid, os.WEXITED | os.WNOWAIT)
    ends = wait_for_markers(lab, 11)[4:]
    assert all(before_ns < marker["start_ns"] < time.time_ns() for marker in ends)
    assert [(m["rank"], m["severity"], m["label"]) for m in ends] == [
        (2, "critical", "Rank failed: killed by SIGSEGV"),
        (2, "info", "Tracking stopped"),
        (0, "critical", "Rank failed: exit status 3"),
        (0, "info", "Tracking stopped"),
        (3, "info", "Tracking stopped"),
        (1, "critical", "Rank failed: killed by SIGKILL"),
        (1, "info", "Tracking stopped"),
    ]
    assert ends[0]["metadata"] == {"host": "n1", "pid": ranks[2].pid, "exit_signal": 11}
    assert ends[4]["metadata"] == {"host": "n1", "pid": ranks[3].pid, "exit_status": 0}

    assert markers(lab, "--ranks", "0,3", "--kind", "alert,oom") == [ends[2]]
    assert observed(request(lab, "/v1/markers")[1]) == starts + ends
    assert observed(request(lab, "/v1/markers?ranks=1&kind=alert")[1]) == [ends[5]]
    assert request(lab, "/v1/markers?kind=lifecycle&limit=3")[1] == {
        "markers": [ends[3], ends[4], ends[6]],
        "truncated_until_ns": ends[1]["start_ns"],
    }
    kept = observed(request(lab, "/v1/markers?limit=7")[1])
    assert [m for m in kept if m["kind"] == "alert"] == [ends[0], ends[2], ends[5]]
    assert "traceEvents" in request(lab, "/v1/markers?format=perfetto")[1]
    for wrong in ("kind=alerts", "limit=0", "limit=500001", "no-phases=maybe", "format=text"):
        assert request(lab, f"/v1/markers?{wrong}")[0] == 400
    assert request(lab, "/v1/markers?job=other")[0] == 404
    assert "partial" in lab.run("markers", "--limit", 3, status=3).stderr
    assert "Rank failed: killed by SIGSEGV" in lab.run("markers").stdout
    for rank in ranks:
        rank.stdin.close()


def test_a_launcher_has_no_marker_and_a_worker_only_for_a_crash(lab, sampler):
    script = lab.script("""
        import os, signal, subprocess, sys
        if "RANK" not in os.environ:
            env = {**os.environ, "RANK": "1", "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "job"}
            sys.exit(subprocess.call([sys.executable, __file__], env=env))
        workers = [os.fork() or signal.pause() for _ in range(2)]
        print("forked")
        sys.stdin.readline()
        for worker, number in zip(workers, (signal.SIGTERM, signal.SIGABRT)):
            os.kill(worker, number)
            os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
        sys.stdin.readline()
    """)
    run = lab.start("run", "--sampler", sampler, "--", PYTHON, script, stdin=-1)
    run.wait_for_output("forked")
    workers = "SELECT pid FROM processes WHERE role = 'worker' AND rank = 1"
    wait_for(lambda: len(lab.json("query", workers)["rows"]) == 2, "the workers")
    os.write(run.stdin.fileno(), b"\n")
    wait_for_markers(lab, 1, "--kind", "alert")
    run.communicate()
    labels = ["Tracking started", "Worker failed: killed by SIGABRT", "Tracking stopped"]
    sql = "SELECT rank, label FROM timeline_markers WHERE rank >= 0 ORDER BY start_ns"
    rows = lab.json("query", sql)["rows"]
    assert rows == [{"rank": 1, "label": label} for label in labels]


def test_a_coordinator_that_was_away_shows_as_a_collector_that_degraded(lab):
    coordinator = lab.coordinator()
    rank = lab.spawn("sleep", "600", env=rank_env(0, 1))
    agent = lab.agent("--host", "n1", "--pid", rank.pid)
    wait_for_markers(lab, 1)
    said = agent.err
    coordinator.kill_group()
    wait_for(lambda: agent.err != said, "the agent to notice")
    lab.coordinator()
    degraded, recovered = wait_for_markers(lab, 2, "--kind", "collector")[-2:]
    assert (degraded["event_type"], degraded["severity"]) == ("collector_degraded", "warning")
    assert (recovered["event_type"], recovered["severity"]) == ("collector_recovered", "info")
    assert degraded["rank"] is None
    assert degraded["metadata"] == {"host": "n1", "pid": agent.pid, "collector": "uplink"}


def test_a_clients_phases_and_events_survive_its_kill(lab):
    script = lab.script("""
        import os, sys, threading, rankscope
        def load():
            with rankscope.phase("load"):
                pass
        with rankscope.phase("epoch"):
            print("waiting")
            sys.stdin.readline()
            for step in range(3):
                with rankscope.phase("step"), rankscope.phase("forward"):
                    loader = threading.Thread(target=load, name="loader")
                    loader.start()
                    loader.join()
        rankscope.event("warning", " loss is \\x1b[2J not finite ", batch=17)
        rankscope.event("error", "", oom_reason="CUDA")
        rankscope.event("checkpoint", "makes no marker")
        with rankscope.phase("save"):
            os.kill(os.getpid(), 9)
    """)
    env = {**client_env(lab), **rank_env(2, 4)}
    run = lab.start("run", "--", PYTHON, script, env=env, stdin=-1)
    run.wait_for_output("waiting")
    (epoch,) = wait_for_markers(lab, 1, "--kind", "phase")
    assert epoch["metadata"]["synthetic_end"] and epoch["label"] == "Phase: epoch"
    run.communicate(b"\n")

    found = markers(lab)
    step = ["Phase: epoch / step", "Phase: epoch / step / forward", "Phase: load"]
    assert [marker["label"] for marker in found] == [
        *("Tracking started", "Phase: epoch", *step * 3),
        *("loss is \x1b[2J not finite", "OOM detected: CUDA", "Phase: save"),
        *("Rank failed: killed by SIGKILL", "Tracking stopped"),
    ]
    assert {(m["rank"], m["local_rank"], m["world_size"]) for m in found} == {(2, 2, 4)}
    phases = [marker for marker in found if marker["kind"] == "phase"]
    assert [marker["metadata"]["synthetic_end"] for marker in phases] == [False] * 10 + [True]
    assert phases[0]["start_ns"] == epoch["start_ns"] and phases[0]["end_ns"] >= phases[9]["end_ns"]
    assert phases[2]["metadata"]["phase_path"] == ["epoch", "step", "forward"]
    assert phases[3]["metadata"]["thread_id"] != phases[2]["metadata"]["thread_id"]
    assert phases[-1]["end_ns"] == found[-1]["start_ns"]
    assert found[11]["metadata"] == {"batch": 17}
    assert markers(lab, "--no-phases") == [marker for marker in found if marker not in phases]
    assert "\x1b" not in lab.run("markers").stdout

    trace = json.loads(lab.run("markers", "--format", "perfetto").stdout)["traceEvents"]
    drawn = [event for event in trace if event["ph"] != "M" and event["pid"] == 2]
    assert [(e["name"], e["pid"], e["ts"]) for e in drawn] == [
        (marker["label"], 2, marker["start_ns"] // 1000) for marker in found
    ]
    assert {event["ph"] for event in drawn if event["cat"] == "phase"} == {"X"}
