"""`profile` and `query` on one job: ranks 0 and 1 compute, 2 loads and 3 has failed."""

import csv
import io
import json
import os
import re
import signal
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import PYTHON, ROOT, Lab, process_state, rank_env, wait_for

JOB = """
    import os, signal, sys, time

    def spin():
        until = time.process_time() + 0.4
        while time.process_time() < until:
            sum(range(2000))

    def compute(step):
        spin()
        print("parked")
        signal.pause()

    def load_batch(step):
        spin()
        print("parked")
        signal.pause()

    sys.stdin.readline()
    rank = int(os.environ["RANK"])
    if rank == 3:
        sys.exit(7)
    load_batch(4) if rank == 2 else compute(5)
"""
QUESTIONS = re.findall(r"```sql\n(.*?)```", (ROOT / "docs" / "sql.md").read_text(), re.DOTALL)


def rows(lab, sql, *args, **run):
    return lab.json("query", sql, *args, **run)["rows"]


def start_job(lab):
    lab.coordinator()
    gate, opener = os.pipe()
    script = lab.script(JOB)
    ranks = [lab.spawn(PYTHON, script, env=rank_env(r, 4), stdin=gate) for r in range(4)]
    lab.agents = [
        lab.agent("--host", host, "--pid", *(rank.pid for rank in pair))
        for host, pair in (("n0", ranks[:2]), ("n1", ranks[2:]))
    ]
    lab.wait_for_ranks(4)
    os.close(opener)
    os.close(gate)
    for rank in ranks[:3]:
        rank.wait_for_output("parked")
    return ranks


@pytest.fixture(scope="module")
def job():
    with tempfile.TemporaryDirectory(prefix="rankscope-test-") as folder:
        lab = Lab(Path(folder))
        try:
            ranks = start_job(lab)
            ranks[0].send_signal(signal.SIGSTOP)
            wait_for(lambda: process_state(ranks[0].pid) == "T")
            # Once every rank is stored as asleep on its last line, its CPU samples are final.
            parked = """SELECT rank_set(rank) AS ranks FROM samples JOIN stack_frames
                        USING (stack_id) WHERE kind = 'python' AND line IN (11, 16)"""
            wait_for(lambda: rows(lab, parked) == [{"ranks": "0-2"}], "the parked ranks")
            lab.run("dump", "--locals", "--ranks", "0-2")
            lab.run("dump", "--locals", "--ranks", "0-2")
            yield lab
        finally:
            lab.close()


def test_every_format_and_sql_give_the_same_total(job):
    total = sum(job.folded().values())
    assert total > 30
    answer = job.json("profile")
    assert answer["total"] == sum(rank["value"] for rank in answer["by_rank"]) == total
    assert sum(stack["value"] for stack in answer["stacks"]) == total
    assert rows(job, "SELECT sum(value) AS n FROM samples WHERE type = 'cpu'") == [{"n": total}]

    document = json.loads(job.run("profile", "--format", "speedscope").stdout)
    names = [frame["name"] for frame in document["shared"]["frames"]]
    profile = document["profiles"][0]
    stacks = [tuple(names[i] for i in stack) for stack in profile["samples"]]
    assert dict(zip(stacks, profile["weights"], strict=True)) == job.folded()

    job.run("profile", "--format", "svg", "-o", "flame.svg")
    titles = [
        title.text for title in ElementTree.parse(job.dir / "flame.svg").iterfind(".//{*}title")
    ]
    assert titles[0].startswith(f"all\n{total} samples")
    assert any(re.match(r"load_batch \(job.py:14\)\n.*ranks 2$", title) for title in titles)


def test_the_tree_names_the_ranks_of_each_branch(job):
    text = job.run("profile").stdout
    assert re.search(r" 0-1 +[├└│ ]*compute \(job.py:9\)", text)
    assert re.search(r" 2 +[├└│ ]*load_batch \(job.py:14\)", text)
    assert "\033" not in text


def test_against_alone_compares_with_all_other_ranks(job):
    answer = job.json("profile", "--against", "2")
    assert (answer["ranks"], answer["against"]["ranks"]) == ("0-1,3", "2")
    text = job.run("profile", "--ranks", "2", "--against", "0-1").stdout
    assert re.search(r"\+ *\d\d+\.\d +2 +[├└│ ]*load_batch", text)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--job", "other"], "The newest jobs are: job"),
        (["--ranks", "9"], "Its ranks are 0-3"),
        (["--data", "nowhere"], "there is no data in nowhere"),
        (["-o", "nowhere/file"], "cannot write nowhere/file"),
    ],
)
def test_a_profile_that_cannot_be_made_says_why(job, args, message):
    assert message in job.run("profile", *args, status=1).stderr


def test_the_ten_documented_questions_get_the_right_answers(job):
    answers = [rows(job, sql, "--ranks", "0-2" if "live_" in sql else "0-3") for sql in QUESTIONS]
    hot, waiting, loading, threads, minutes, failed, now, stopped, steps, unmoved = answers
    assert hot[0]["line"].startswith("spin (job.py:")
    assert hot[0]["ranks"] == "0-2"
    assert {0, 1, 2} <= {row["rank"] for row in waiting}
    assert [row["rank"] for row in loading] == [2]
    assert threads[0]["role"] == "rank"
    assert {row["host"] for row in minutes} == {"n0", "n1"}
    assert [row["rank"] for row in failed] == [3]
    assert [(row["ranks"], row["name"]) for row in now] == [("2", "load_batch"), ("0-1", "compute")]
    assert [(row["state"], row["ranks"]) for row in stopped] == [("T", "0")]
    assert steps == [{"step": "4", "ranks": "2"}, {"step": "5", "ranks": "0-1"}]
    assert [row["place"] for row in unmoved] == ["compute:11", "compute:11", "load_batch:16"]


def test_a_table_is_aligned_and_csv_reads_back(job):
    sql = "SELECT rank, host || char(10, 34) AS h, NULL AS n FROM ranks WHERE rank = 2"
    assert job.run("query", sql).stdout == 'rank  h        n\n   2  n1\\x0a"  NULL\n'
    text = job.run("query", sql, "--format", "csv").stdout
    assert list(csv.reader(io.StringIO(text))) == [["rank", "h", "n"], ["2", 'n1\n"', ""]]


def test_a_frozen_agent_costs_only_the_queries_that_need_its_ranks(job):
    sql = "SELECT rank_set(rank) AS ranks FROM live_threads WHERE "
    job.agents[1].send_signal(signal.SIGSTOP)
    try:
        assert job.json("query", sql + "host = 'n0'") == {"rows": [{"ranks": "0-1"}]}
        assert job.json("query", sql + "rank IN (1, 2)", "--timeout", "1s", status=3) == {
            "rows": [{"ranks": "1"}],
            "missing": "2",
        }
    finally:
        job.agents[1].send_signal(signal.SIGCONT)


def test_a_query_without_end_meets_the_time_limit_while_batches_are_stored(job):
    before = job.json("profile", "--type", "wall")["total"]
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    query = job.start("query", endless)
    wait_for(lambda: job.json("profile", "--type", "wall")["total"] > before, "a new batch")
    assert query.wait(60) == 1
    assert "time limit of 10 s" in query.err


def test_a_folder_that_cannot_be_written_can_still_be_read(user_lab):
    thread = {"pid": 1, "thread_id": 1, "active": True, "owns_gil": True, "frames": []}
    coordinator = user_lab.coordinator()
    user_lab.run("import", "-", input=json.dumps([thread]))
    for _ in ("with the log of a killed coordinator", "without a log"):
        coordinator.kill_group()
        user_lab.data.chmod(0o500)
        try:
            assert rows(user_lab, "SELECT pid FROM pyspy_dumps") == [{"pid": 1}]
        finally:
            user_lab.data.chmod(0o700)
        user_lab.run("query", "SELECT 1")
