"""The page, the rules and the dashboard's queries, with a real Prometheus and promtool."""

import json
import re
import shutil
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

from harness import PYTHON, ROOT, free_port, is_listening, peer, rank_env, wait_for
from otlp import Receiver
from recording import STEPS, two_ranks
from scrape import Page

DEPLOY = ROOT / "deploy"
ODD_NAMES = """
    import rankscope
    for name in ("a.b", "a_b", "9", "up", "x_total", "x", "rankscope_store_bytes", "é\\n"):
        rankscope.counter(name).add(1)
        rankscope.histogram(name).record(1)
    for name in ("x_count", "endpoint_call_throughput"):
        rankscope.histogram(name).record(1)
    with rankscope.Endpoint('say "hi"\\n\\\\', actor="").call():
        pass
"""


def promtool(*args, text=None):
    command = [peer("prometheus", "promtool"), *args]
    result = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    return result.returncode, result.stdout + result.stderr


def test_promtool_tests_the_rules():
    status, output = promtool("test", "rules", ROOT / "tests/interop/rules_test.yml")
    assert status == 0, output
    alerts = re.findall(r"alert: (\w+)", (DEPLOY / "prometheus/rules.yml").read_text())
    tested = (ROOT / "tests/interop/rules_test.yml").read_text()
    assert [alert for alert in alerts if f'"{alert}"' not in tested] == []


def test_promtool_passes_the_page(lab):
    command, env = two_ranks(lab)
    lab.coordinator()
    lab.run("run", "--", *command, env=env)
    assert promtool("check", "metrics", text=Page(lab, "?units=base").text) == (0, "")
    assert promtool("check", "metrics", text=Page(lab, "?units=base&by=rank").text) == (0, "")

    # By default the histograms keep the names that they have everywhere else.
    remarks = promtool("check", "metrics", text=Page(lab).text)[1].splitlines()
    known = (
        r"(endpoint_\w+_us_histogram|phase_us) metric names? should not (contain abbr|include ty)"
    )
    assert [remark for remark in remarks if not re.match(known, remark)] == []

    odd = {**env, **rank_env(0, 1, 'a "job"\\\n')}
    lab.run("run", "--", PYTHON, lab.script(ODD_NAMES), env=odd)
    page = Page(lab)
    status, output = promtool("check", "metrics", text=page.text)
    assert status in (0, 3), output  # 3 is for remarks on style.
    series = [(name, tuple(labels.items())) for name, labels, _ in page.samples]
    assert len(set(series)) == len(series)
    assert page.value("a_b_total") == page.value("x_total") == 2
    assert page.value("user_up_total") == page.value("x_count_values_count") == 1
    assert page.value("endpoint_call_throughput_total", method=r"say \"hi\"\n\\") == 1


def start_prometheus(lab):
    """With the configuration of deploy/, but faster. Returns a function that runs a query."""
    config = (DEPLOY / "prometheus/prometheus.yml").read_text()
    config = config.replace("localhost:7421", lab.http).replace("15s", "1s")
    shutil.copy(DEPLOY / "prometheus/rules.yml", lab.dir)
    shutil.copy(lab.data / "token", lab.dir)
    port = free_port()
    server = lab.spawn(
        peer("prometheus", "prometheus"),
        f"--config.file={lab.script(config, 'prometheus.yml')}",
        f"--storage.tsdb.path={lab.dir / 'tsdb'}",
        f"--web.listen-address=127.0.0.1:{port}",
    )
    server.wait_for_output("Server is ready")
    assert is_listening(port)

    def query(expression):
        url = f"http://127.0.0.1:{port}/api/v1/query?query={urllib.parse.quote(expression)}"
        with urllib.request.urlopen(url) as response:
            return [float(row["value"][1]) for row in json.load(response)["data"]["result"]]

    return query


def test_prometheus_agrees_with_rankscope_and_answers_the_dashboard(lab):
    command, env = two_ranks(lab)
    hold = Path(lab.script("", "hold"))
    with Receiver() as receiver:
        lab.coordinator("--otlp", receiver.url).wait_for_output("HTTP API")
        query = start_prometheus(lab)
        wait_for(lambda: query("up") == [1], "a first scrape")
        run = lab.start("run", "--", *command, env=env)

        panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
        silent = {
            target["expr"].replace("$job", "serve").replace("$__rate_interval", "1m")
            for panel in panels
            for target in panel["targets"]
        }

        def all_answered():
            silent.difference_update([expression for expression in silent if query(expression)])
            return not silent

        wait_for(all_answered, f"data for each of {silent}", 120)
        hold.unlink()
        assert run.wait(120) == 0
    totals = lab.json("metrics", "--job", "serve")
    wait_for(lambda: query('endpoint_actor_count_total{job_id="serve"}') == [2 * STEPS], "the end")

    def selector(series):
        labels = {"job_id": "serve", **series["labels"]}
        return "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"

    endpoints = {s["name"] for kind in ("counters", "histograms") for s in totals[kind]}
    assert len([name for name in endpoints if name.startswith("endpoint_")]) == 19
    for counter in totals["counters"]:
        name = counter["name"].removesuffix("_total")
        assert query(f"{name}_total{selector(counter)}") == [counter["value"]]
    for histogram in (h for h in totals["histograms"] if h["name"] != "gain"):
        name, labels = histogram["name"], selector(histogram)
        assert query(f"{name}_count{labels}") == [histogram["count"]]
        for key, fraction in (("p50", 0.5), ("p90", 0.9), ("p99", 0.99)):
            (found,) = query(f"histogram_quantile({fraction}, {name}_bucket{labels})")
            # The first bucket holds everything up to 1.
            assert 2**-0.5 <= max(found, 1) / max(histogram[key], 1) <= 2**0.5, (name, key)

    page = Page(lab).text
    rules = (DEPLOY / "prometheus/rules.yml").read_text()
    for name in re.findall(r"\b(?:rankscope|endpoint)_\w+", rules):
        assert f"# TYPE {name} " in page
