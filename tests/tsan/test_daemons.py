"""An agent and a coordinator at work, built with ThreadSanitizer. `make tsan` runs this."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from clients import client_env
from harness import PYTHON, rank_env, wait_for

JOB = """
    import subprocess, rankscope
    while True:
        with rankscope.phase("forward"), rankscope.Endpoint("push").call():
            sum(range(100_000))
        subprocess.run(["sleep", "0.1"])
        rankscope.step()
"""
COMMANDS = ["status", "profile", "dump --locals", "metrics", "markers", "why"]


def test_no_race_while_readers_ask_and_the_coordinator_restarts(lab):
    watch = {"TSAN_OPTIONS": f"log_path={lab.dir}/race"}
    env = client_env(lab)
    ranks = [lab.spawn(PYTHON, lab.script(JOB), env={**env, **rank_env(r, 2)}) for r in (0, 1)]
    coordinator = lab.coordinator(env=watch)
    agent = lab.agent("--pid", ranks[0].pid, "--pid", ranks[1].pid, env=watch)
    lab.wait_for_ranks(2, samples=5)

    def get(path):
        headers = {"Authorization": f"Bearer {(lab.data / 'token').read_text().strip()}"}
        request = urllib.request.Request(f"http://{lab.http}{path}", headers=headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer.read()

    with ThreadPoolExecutor(4) as pool:
        asked = [pool.submit(lab.run, *c.split(), env=watch, status=None) for c in COMMANDS]
        asked += [pool.submit(lab.run, "query", "SELECT count(*) FROM live_frames", status=None)]
        fetched = list(pool.map(get, ["/v1/status", "/v1/profile", "/metrics"]))
    assert all(each.result().stdout for each in asked) and json.loads(fetched[0])["jobs"]

    statuses = [coordinator.stop()]
    coordinator = lab.coordinator(env=watch)
    ranks[1].kill_group()
    wait_for(lambda: "exited" in [rank["state"] for rank in lab.ranks()], "the exit")
    statuses += [agent.stop(), coordinator.stop()]
    races = "".join(path.read_text() for path in lab.dir.glob("race.*"))
    assert not races, races
    assert statuses == [0, 0, 0]
