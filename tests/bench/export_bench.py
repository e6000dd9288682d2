"""OTLP export and Prometheus's page, for a simulated fleet that replays a real PyTorch job.

EXPORT_RANKS (16384) and EXPORT_SECONDS (60) size the run. OTEL_ variables reach the coordinator.
"""

import gzip
import os
import statistics
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import otlp
from fleet import Fleet
from harness import BINARY, Lab, wait_for
from measure import verdict
from scale_bench import RARE_STACKS, cpu_seconds, peak_mb
from scrape import Page

RANKS = int(os.environ.get("EXPORT_RANKS", "16384"))
SECONDS = float(os.environ.get("EXPORT_SECONDS", "60"))
CHECKED = range(0, RANKS, 101)
SCRAPE_EVERY = 15
SETTLE = 35  # The longest that the data of new ranks is held back.
CATCH_UP = 120  # For sending what was held back, which is left out of the measurement.


class Sink(BaseHTTPRequestHandler):
    """It decodes nothing until the measurement is over, since it shares the machine."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("profiles"):
            self.server.bodies.append(body)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


def on_cpu_samples(body):
    """Of the checked ranks. Python would take many minutes over those of all."""
    plain = gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body
    total = 0
    for resource in otlp.REQUESTS["profiles"].FromString(plain).resource_profiles:
        (rank,) = (a.value for a in resource.resource.attributes if a.key == "rankscope.rank")
        if rank.int_value in CHECKED:
            profiles = resource.scope_profiles[0].profiles
            total += sum(s.values[0] for p in profiles if p.period for s in p.samples)
    return total


def exporter_seconds(pid):
    """Of each signal's thread, in the order in which they started."""
    tids = sorted(int(task.name) for task in Path(f"/proc/{pid}/task").iterdir())

    def is_exporter(tid):
        try:
            return Path(f"/proc/{pid}/task/{tid}/comm").read_text() == "exporter\n"
        except OSError:
            return False

    return [cpu_seconds(f"{pid}/task/{tid}") for tid in tids if is_exporter(tid)]


def per_signal(page, what):
    return [page.value(f"rankscope_export_{what}", signal=signal) for signal in otlp.REQUESTS]


def own_page(lab):
    return Page(lab, "?job=rankscope")


def scrape(lab):
    """The seconds until the whole page is there, as Prometheus asks for it, and the page."""
    header = f"Authorization: Bearer {(lab.data / 'token').read_text().strip()}"
    began = time.monotonic()
    command = ["curl", "-sSf", "--compressed", "-H", header, f"http://{lab.http}/metrics"]
    text = subprocess.check_output(command)
    return time.monotonic() - began, text


def hold(lab, coordinator, fleet):
    """Returns the exporters' share of a core, and how many seconds they were behind at most."""

    def gauges():
        page = own_page(lab)
        counts = [*per_signal(page, "bytes_total"), *per_signal(page, "sent_total")]
        return [
            time.monotonic(),
            cpu_seconds(coordinator.pid),
            *exporter_seconds(coordinator.pid),
            *counts,
        ]

    before, batches, backlog, scrapes = gauges(), fleet.report()["batches"], 0, []
    while time.monotonic() < before[0] + SECONDS:
        took, text = scrape(lab)
        scrapes.append(took)
        time.sleep(max(SCRAPE_EVERY - took, 0))
        backlog = max(backlog, *per_signal(own_page(lab), "backlog")[:2])
    seconds, whole, *rest = (now - then for now, then in zip(gauges(), before))
    for i, signal in enumerate(otlp.REQUESTS):
        cpu, size, items = (value / seconds for value in rest[i::3])
        print(f"  {signal:<9}{cpu:5.3f} cores, {size / 1e6:5.2f} MB/s, {items:7,.0f} items/s")
    print(
        f"  the whole coordinator: {whole / seconds:.2f} cores, {peak_mb(coordinator.pid):.0f} MB"
    )
    series = sum(not line.startswith(b"#") for line in text.splitlines())
    print(
        f"  /metrics: {series:,} series, {len(text) / 1e6:.1f} MB before gzip,"
        f" in {statistics.median(scrapes):.2f} s, at most {max(scrapes):.2f} s"
    )
    windows_per_second = 2 * (fleet.report()["batches"] - batches) / seconds
    return sum(rest[:3]) / seconds, backlog / windows_per_second, scrapes


def measure(lab, sink):
    env = {name: value for name, value in os.environ.items() if name.startswith("OTEL_")}
    coordinator = lab.coordinator("--otlp", f"http://127.0.0.1:{sink.server_port}", env=env)
    fleet = Fleet(lab, RANKS, rare_stacks=RARE_STACKS, encoded=4)
    fleet.wait_until_stored()
    time.sleep(SETTLE)
    deadline = time.monotonic() + CATCH_UP
    while per_signal(own_page(lab), "backlog")[0] > fleet.hosts and time.monotonic() < deadline:
        time.sleep(1)
    cores, behind, scrapes = hold(lab, coordinator, fleet)
    usual, slowest = statistics.median(scrapes), max(scrapes)
    fleet.stop()
    wait_for(lambda: not any(per_signal(own_page(lab), "backlog")[:2]), "the rest", 600)
    stored = sum(rank["samples"] for rank in lab.ranks() if rank["rank"] in CHECKED)
    assert stored, "the fleet sent no samples: delete its recording, to have it made anew"
    assert coordinator.stop() == 0
    sent = sum(map(on_cpu_samples, sink.bodies))
    return [
        verdict(f"export takes {cores:.2f} cores, at most 0.4", cores <= 0.4),
        verdict(f"it keeps up: at most {behind:.1f} s behind the store, at most 10", behind <= 10),
        verdict(f"every 101st rank: {sent:,} samples received of {stored:,}", sent == stored),
        verdict(f"/metrics in {usual:.2f} s, at most 1", usual <= 1),
        verdict(f"the slowest scrape in {slowest:.1f} s, within Prometheus's 10", slowest <= 10),
    ]


def start_ms(**env):
    times = []
    for _ in range(100):
        began = time.monotonic()
        subprocess.run([BINARY, "--help"], env=env, stdout=subprocess.DEVNULL, check=True)
        times.append(time.monotonic() - began)
    return statistics.median(times) * 1000


def run():
    linked = start_ms(LD_PRELOAD="libcurl.so.4")
    print(f"A command starts in {start_ms():.1f} ms, and with libcurl linked in {linked:.1f} ms.")
    print(f"{RANKS:,} ranks for {SECONDS:g} s, with {RARE_STACKS:,} rare stacks", flush=True)
    with tempfile.TemporaryDirectory(prefix="rankscope-bench-") as folder:
        lab, sink = Lab(Path(folder)), ThreadingHTTPServer(("127.0.0.1", 0), Sink)
        sink.bodies = []
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        try:
            return all(measure(lab, sink))
        finally:
            lab.close()
            sink.shutdown()
