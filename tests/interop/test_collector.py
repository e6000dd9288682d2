"""A real OpenTelemetry Collector takes all three signals from real jobs."""

import contextlib
import hashlib
import os
import struct
import subprocess
from pathlib import Path

import otlp
import pytest
from clients import client_env
from harness import PYTHON, ROOT, free_port, peer, rank_env, require, require_root, wait_for
from recording import copy_recording
from scrape import Page
from stacks import job

pytestmark = pytest.mark.full
GATES = "--feature-gates=service.profilesSupport"


def start_collector(lab, config, **env):
    """Its own metrics are off, since their port is fixed."""
    quiet = lab.script("service: {telemetry: {metrics: {level: none}}}", "quiet.yaml")
    files = ("--config", lab.script(config, "collector.yaml"), "--config", quiet)
    process = lab.spawn(peer("otelcol", "otelcol"), *files, GATES, env=env)
    process.wait_for_output("Everything is ready")
    return process


class Collector:
    """Writes each signal that it takes to files, as protobuf after a length."""

    def __init__(self, lab, signals=tuple(otlp.REQUESTS)):
        self.lab, self.signals, self.port, self.runs = lab, signals, free_port(), 0
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        self.runs += 1
        files = [f"file/{s}: {{path: {s}.{self.runs}, format: proto}}" for s in self.signals]
        pipelines = [f"{s}: {{receivers: [otlp], exporters: [file/{s}]}}" for s in self.signals]
        config = f"""
            receivers: {{otlp: {{protocols: {{http: {{endpoint: "127.0.0.1:{self.port}"}}}}}}}}
            exporters: {{{", ".join(files)}}}
            service: {{pipelines: {{{", ".join(pipelines)}}}}}
            """
        self.process = start_collector(self.lab, config)
        return self

    def stop(self):
        """Returns each signal's messages so far."""
        assert self.process.stop() == 0
        messages = {signal: [] for signal in otlp.REQUESTS}
        for signal, found in messages.items():
            data, at = b"".join(p.read_bytes() for p in self.lab.dir.glob(f"{signal}.*")), 0
            while at < len(data):
                (size,) = struct.unpack_from(">I", data, at)
                found.append(otlp.decode(signal, data[at + 4 : at + 4 + size]))
                at += 4 + size
        return messages


def counted(lab, what):
    page = Page(lab)
    return [page.value(f"rankscope_export_{what}", signal=signal) for signal in otlp.REQUESTS]


def test_a_torchrun_job_arrives_whole_across_an_outage(lab):
    collector = Collector(lab).start()
    coordinator = lab.coordinator("--otlp", collector.url)
    source = Path(job(lab, "train.py")).read_text()
    train = lab.script(f"import rankscope.torch\nrankscope.torch.instrument()\n{source}")
    run = lab.start(
        *("run", "--coordinator", lab.address, "--", peer("torch", "torchrun")),
        *("--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()),
        *(train, 3600),
        env={"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **client_env(lab, peer("torch"))},
    )
    try:
        wait_for(lambda: run.out.count("training") == 2, "training", 300)
        wait_for(lambda: all(counted(lab, "sent_total")), "the first of each signal", 180)
        collector.stop()
        wait_for(lambda: all(counted(lab, "retries_total")), "each signal to notice", 90)
        wait_for(lambda: lab.folded("--phase", "backward"), "samples of training", 90)
    finally:
        run.stop()  # torchrun's ranks are in sessions of their own.
    collector.start()
    wait_for(lambda: not any(counted(lab, "backlog")[:2]), "the backlog", 90)
    assert counted(lab, "rejected_total") == [0, 0, 0]
    assert coordinator.stop() == 0
    messages = collector.stop()
    otlp.assert_same(lab, messages, relayed=True)
    samples = list(otlp.samples(messages["profiles"]))
    assert {s["rankscope.rank"] for s in samples} == {0, 1}
    assert "backward" in {s.get("rankscope.phase") for s in samples}
    assert "collector_degraded" in {r.event_name for _, r in otlp.records(messages["logs"])}


@pytest.fixture
def cgroups():
    """A cgroup below the tests' own, in the first hierarchy that takes one."""
    require_root("cgroups")
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    mounts = {"": ["", "unified"], "pids": ["pids"]}
    own = [
        Path(f"/sys/fs/cgroup/{mount}{path}")
        for _, controllers, path in reversed(lines)
        for mount in mounts.get(controllers, [])
    ]
    usable = [path for path in own if os.access(path / "cgroup.procs", os.W_OK)]
    require(usable, "needs a cgroup that it may write to")
    folder = usable[0] / f"rankscope-test-{os.getpid()}"
    folder.mkdir()
    yield folder
    for below, _, _ in os.walk(folder, topdown=False):
        with contextlib.suppress(FileNotFoundError):
            wait_for(lambda b=below: not Path(b, "cgroup.procs").read_text(), "an empty cgroup")
            os.rmdir(below)


def test_each_job_arrives_under_its_own_container(cgroups, lab):
    ids = {name: hashlib.sha256(name.encode()).hexdigest() for name in ("docker", "kubernetes")}
    places = {
        "docker": f"system.slice/docker-{ids['docker']}.scope",
        "kubernetes": f"kubepods.slice/pod12.slice/cri-containerd-{ids['kubernetes']}.scope",
        "bare": "user.slice",
    }
    collector = Collector(lab).start()
    coordinator = lab.coordinator("--otlp", collector.url)
    runs = []
    for name, place in places.items():
        (cgroups / place).mkdir(parents=True)
        enter = (
            f"echo $$ > {cgroups / place}/cgroup.procs && exec {PYTHON} {job(lab, 'serving.py')} 40"
        )
        env = {**rank_env(0, 1, name), **client_env(lab)}
        runs.append(
            lab.start("run", "--coordinator", lab.address, "--", "sh", "-c", enter, env=env)
        )
    assert [run.wait(60) for run in runs] == [0, 0, 0]
    coordinator.stop()
    messages = collector.stop()
    otlp.assert_same(lab, messages, relayed=True)
    for owners in (
        otlp.samples(messages["profiles"]),
        [owner for owner, *_ in otlp.points(messages["metrics"])],
        [owner for owner, _ in otlp.records(messages["logs"])],
    ):
        found = {(o["rankscope.job"], o.get("container.id")) for o in owners}
        assert found - {(otlp.MESH, None)} == {*ids.items(), ("bare", None)}


def test_a_collector_without_profiles_gets_the_rest(lab):
    copy_recording(lab)
    collector = Collector(lab, ["metrics", "logs"]).start()
    coordinator = lab.coordinator("--otlp", collector.url)
    coordinator.wait_for_output("answered 404")
    coordinator.stop()
    otlp.assert_same(lab, collector.stop(), ["metrics", "logs"], relayed=True)


def test_the_configuration_in_deploy_is_valid():
    config = ROOT / "deploy/otel-collector.yaml"
    subprocess.run([peer("otelcol", "otelcol"), "validate", "--config", config, GATES], check=True)


def test_the_configuration_in_deploy_leaves_an_outage_to_the_coordinator(lab):
    """Only its profiles, with a stand-in for Pyroscope that is down at first."""
    copy_recording(lab)
    ports = free_port(), free_port()
    config = (ROOT / "deploy/otel-collector.yaml").read_text().partition("    metrics:")[0]
    start_collector(
        lab,
        config,
        OTLP_LISTEN=f"127.0.0.1:{ports[0]}",
        PYROSCOPE_URL=f"http://127.0.0.1:{ports[1]}",
    )
    url = f"http://127.0.0.1:{ports[0]}"
    coordinator = lab.coordinator("--otlp", url, "--otlp-signals", "profiles")
    coordinator.wait_for_output("answered 503")
    with otlp.Receiver(port=ports[1]) as pyroscope:
        coordinator.wait_for_output("are being delivered again")
        coordinator.stop()
    otlp.assert_same(lab, pyroscope.accepted(), ["profiles"], relayed=True)
