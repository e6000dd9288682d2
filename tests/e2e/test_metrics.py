"""`rankscope metrics` and its SQL tables, on the mesh's own job."""

import json
import re

from harness import PYTHON, ROOT, wait_for

MESH = ("--job", "rankscope")


def test_metrics_agree_merged_by_rank_and_in_sql_and_the_mesh_is_never_the_default(lab):
    coordinator = lab.coordinator()
    job = lab.spawn(PYTHON, "-c", "import signal; signal.pause()")
    agent = lab.agent("--pid", job.pid, "--job", "quiet")
    lab.wait_for_ranks(1)

    def mesh_ranks():
        answer = lab.run("metrics", "--json", *MESH, status=None).stdout
        return answer and json.loads(answer)["histograms"] and json.loads(answer)["ranks"]

    wait_for(mesh_ranks, "the mesh's metrics")
    assert "job quiet" in lab.run("metrics").stdout
    assert lab.json("query", "SELECT * FROM counters") == {"rows": []}
    agent.stop()
    coordinator.stop()

    merged, apart = lab.json("metrics", *MESH), lab.json("metrics", "--by", "rank", *MESH)
    for counter in merged["counters"]:
        parts = [
            part["value"]
            for part in apart["counters"]
            if (part["name"], part["labels"]) == (counter["name"], counter["labels"])
        ]
        assert sum(parts) == counter["value"]
    sql = """SELECT name, labels, sum(count) AS count, quantile(buckets, 0.9) AS p90
             FROM histograms GROUP BY name, labels"""
    rows = lab.json("query", sql, *MESH)["rows"]
    assert len(rows) == len(merged["histograms"])
    for histogram in merged["histograms"]:
        labels = json.dumps(histogram["labels"], separators=(",", ":"))
        expected = {key: histogram[key] for key in ("name", "count", "p90")}
        assert {**expected, "labels": labels} in rows
    assert re.search(r"METHOD +VERB +RANK +COUNT", lab.run("metrics", "--by=rank", *MESH).stdout)

    manual = (ROOT / "docs" / "metrics.md").read_text()
    for sql in re.findall(r"```sql\n(.*?)```", manual, re.DOTALL):
        lab.run("query", sql, *MESH)
