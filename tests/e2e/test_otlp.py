"""OTLP against a receiver that misbehaves on request, and decodes with the official package."""

import contextlib
import email.utils
import math
import sqlite3
import ssl
import subprocess
import threading
import time
from collections import Counter

import otlp
import pytest
from clients import client_env
from harness import PYTHON, free_port, wait_for
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceResponse,
)
from otlp import Receiver, assert_same
from recording import STEPS, copy_recording, two_ranks
from scrape import Page
from stacks import functions

WINDOWS = ("profiles", "metrics")


@pytest.fixture
def recorded(lab):
    copy_recording(lab)
    return lab


def count(lab, what, signal):
    return Page(lab).value(f"rankscope_export_{what}", signal=signal)


def wait_until_sent(lab, *signals):
    for signal in signals or WINDOWS:
        wait_for(
            lambda s=signal: count(lab, "requests_total", s) and not count(lab, "backlog", s),
            f"all {signal} to be sent",
        )


def export_all(lab, url, *flags, env=None, only=()):
    """Runs a coordinator until the store is sent. Its stop sends the markers that are still new."""
    coordinator = lab.coordinator("--otlp", url, *flags, env=env)
    wait_until_sent(lab, *only)
    assert coordinator.stop() == 0
    return coordinator


def health(lab, signal):
    markers = lab.json("markers", "--job", "rankscope", "--kind", "collector")["markers"]
    return [m["event_type"] for m in markers if m["metadata"]["collector"] == f"otlp_{signal}"]


def test_run_sends_what_it_stores(lab):
    command, env = two_ranks(lab)
    with Receiver() as receiver:
        env |= {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"{receiver.url}/tenant/?zone=1",
            "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20s%2Ce, x-team = ml",
            "OTEL_EXPORTER_OTLP_LOGS_HEADERS": "x-team=logs",
            "OTEL_EXPORTER_OTLP_LOGS_COMPRESSION": "none",
            "OTEL_RESOURCE_ATTRIBUTES": "cluster=west%3D1,service.name=ignored",
            "OTEL_SERVICE_NAME": "training",
        }
        result = lab.run("run", "--hz", 499, "--host", "n1", "--", *command, env=env)
    assert "OTLP" not in result.stderr
    messages = receiver.accepted()
    assert_same(lab, messages)

    first, log = receiver.seen("profiles")[0], receiver.seen("logs")[0]
    assert first.path == "/tenant/v1development/profiles?zone=1"
    assert first.headers["Content-Type"] == "application/x-protobuf"
    assert (first.headers["Authorization"], first.headers["x-team"]) == ("Bearer s,e", "ml")
    assert (first.headers["Content-Encoding"], log.headers["Content-Encoding"]) == ("gzip", None)
    assert (log.headers["Authorization"], log.headers["x-team"]) == (None, "logs")

    samples = list(otlp.samples(messages["profiles"]))
    assert {s["type"] for s in samples} == {"samples/count", "off_cpu/nanoseconds"}
    assert {(s["service.name"], s["cluster"], s["host.name"]) for s in samples} == {
        ("training", "west=1", "n1")
    }
    on_cpu = [s for s in samples if s["type"] == "samples/count"]
    assert {s["period"] for s in on_cpu} == {10**9 // 499}
    frames = [frame for s in samples for frame in s["frames"]]
    assert {f["profile.frame.type"] for f in frames if f["name"] == "spin"} == {"cpython"}
    assert any(f.get("process.executable.build_id.gnu") for f in frames)
    sent, folded = Counter(), Counter()
    for s in on_cpu:
        sent[tuple(f["name"] for f in reversed(s["frames"]))] += s["value"]
    for stack, value in lab.folded().items():
        folded[tuple(name.removesuffix("_[k]") for name in functions(stack))] += value
    assert sent == folded

    points = list(otlp.points(messages["metrics"]))
    assert len({metric.name for _, metric, _ in points if "endpoint_" in metric.name}) == 19
    for _, metric, point in points:
        if metric.name == "endpoint_message_size":
            first_bound = 2 ** (point.positive.offset / 2**point.scale)
            assert (metric.unit, point.scale) == ("By", 4)
            assert 0.999 < point.min / first_bound < 2 ** (1 / 16) * 1.001
        elif metric.name == "gain" and point.count >= 4:
            buckets = point.positive
            assert len(buckets.bucket_counts) <= 1024
            top = math.ceil(math.log2(1e12) * 2**point.scale) - 1
            assert buckets.offset + len(buckets.bucket_counts) - 1 == top
            assert (point.min, point.max) == pytest.approx((-3.5, 1e12), rel=0.05)

    by_body = {otlp.plain(record.body): record for _, record in otlp.records(messages["logs"])}
    warning = by_body["loss is not finite"]
    assert (warning.severity_number, warning.event_name) == (13, "warning")
    metadata = otlp.attributes(warning.attributes)["rankscope.metadata"]
    assert repr(metadata) == repr({"batch": 17, "scale": 0.5, "tags": ["a", True]})
    assert otlp.attributes(by_body["Phase: forward"].attributes)["rankscope.duration_ns"] >= 10**7


def test_a_launcher_is_never_sent_and_a_corrected_rank_is(lab):
    launcher = lab.script("""
        import os, subprocess, sys
        if sys.argv[1:]:
            import rankscope
            sys.stdin.readline()
            rankscope.set_rank(5, world_size=8)
            sum(range(10**7))
        else:
            sys.stdin.readline()
            env = {**os.environ, "RANK": "0", "WORLD_SIZE": "1"}
            subprocess.run([sys.executable, __file__, "rank"], env=env)
        """)
    with Receiver() as receiver:
        run = lab.start(
            *("run", "--otlp", receiver.url, "--", PYTHON, launcher),
            env=client_env(lab),
            stdin=subprocess.PIPE,
        )
        pids = set()

        def new_pids():
            result = lab.run("query", "--format=csv", "SELECT pid FROM samples", status=None)
            return set(result.stdout.split()[1:]) - pids

        for _ in ("launcher", "rank"):
            pids |= wait_for(new_pids, "samples of one more process")
            run.stdin.write(b"\n")
            run.stdin.flush()
        assert run.wait(30) == 0
    assert_same(lab, receiver.accepted(), ["profiles"])
    assert {s["rankscope.rank"] for s in otlp.samples(receiver.accepted()["profiles"])} == {5}


def test_busy_answers_are_retried_when_the_receiver_asks(recorded):
    def answer(request):
        tries = len(receiver.seen(request.signal))
        if request.signal == "profiles" and tries == 1:
            return 429, {"Retry-After": "1"}, b""
        if request.signal == "profiles" and tries == 2:
            return 502, {}, b"<html>"
        if request.signal == "metrics" and tries == 1:
            return 504, {}, b""
        if request.signal == "metrics" and tries == 2:
            return 503, {"Retry-After": email.utils.formatdate(time.time() + 3, usegmt=True)}, b""

    with Receiver(answer) as receiver:
        coordinator = export_all(recorded, receiver.url)
    assert_same(recorded, receiver.accepted())
    profiles, metrics = receiver.seen("profiles"), receiver.seen("metrics")
    assert profiles[0].body == profiles[1].body == profiles[2].body
    assert profiles[1].time - profiles[0].time >= 0.99
    assert metrics[2].time - metrics[1].time >= 1.5
    assert coordinator.err.count("OTLP profiles are delayed") == 1
    assert health(recorded, "profiles") == ["collector_degraded", "collector_recovered"]


def is_large(request):
    """By its items, since a recording's size in bytes varies with where its windows end."""
    items = {"profiles": otlp.samples, "metrics": otlp.points, "logs": otlp.records}[request.signal]
    return len(list(items([otlp.decode(request.signal, request.body)]))) > 8


def test_a_request_that_is_too_large_is_split(recorded):
    with Receiver(lambda r: (413, {}, b"") if is_large(r) else None) as receiver:
        coordinator = export_all(recorded, receiver.url)
    assert {r.signal for r in receiver.requests if r.status == 413} == {*WINDOWS, "logs"}
    assert_same(recorded, receiver.accepted())
    assert "OTLP" not in coordinator.err


@pytest.mark.parametrize("fault", ["429", "silence"])
def test_a_request_that_is_never_admitted_is_split(recorded, fault):
    """The first large body is refused however often it comes, as by a rate limiter's burst."""
    released, refused = threading.Event(), []

    def answer(request):
        if not is_large(request) or (refused and request.body != refused[0]):
            return None
        refused.append(request.body)
        released.wait(60 if fault == "silence" else 0)
        return 429, {}, b""

    env = {"OTEL_EXPORTER_OTLP_TIMEOUT": "1000"} if fault == "silence" else {}
    # A request of 4 KiB or less is retried whole.
    env["OTEL_RESOURCE_ATTRIBUTES"] = ",".join(f"pad{i}={'x' * 512}" for i in range(8))
    with Receiver(answer) as receiver:
        export_all(recorded, receiver.url, "--otlp-signals", "profiles", env=env, only=["profiles"])
        released.set()
    assert 1 <= len(refused) <= 3
    if fault == "429":
        assert_same(recorded, receiver.accepted(), ["profiles"])
    else:  # A request that is accepted too late for the short time-out arrives twice.
        assert (
            otlp.exported(receiver.accepted())["profiles"].keys()
            == otlp.stored(recorded)["profiles"].keys()
        )


@pytest.mark.parametrize("status", [200, 400, 500])
def test_what_is_rejected_is_counted_and_never_sent_again(recorded, status):
    partly = ExportMetricsServiceResponse(
        partial_success={"rejected_data_points": 1, "error_message": "too old\x1b[2J"}
    )
    body = partly.SerializeToString() if status == 200 else b"\x12\x0btoo old\x1b[2J"

    def answer(request):
        return (status, {}, body) if request is receiver.seen("metrics")[0] else None

    with Receiver(lambda r: answer(r) if r.signal == "metrics" else None) as receiver:
        coordinator = recorded.coordinator("--otlp", receiver.url)
        wait_until_sent(recorded)
        first, *rest = receiver.seen("metrics")
        resources = otlp.decode("metrics", first.body).resource_metrics
        metrics = [m for resource in resources for m in resource.scope_metrics[0].metrics]
        points = sum(len(getattr(m, m.WhichOneof("data")).data_points) for m in metrics)
        assert count(recorded, "rejected_total", "metrics") == (1 if status == 200 else points)
        assert count(recorded, "retries_total", "metrics") == 0
        coordinator.stop()
    assert all(request.body != first.body for request in rest)
    assert f"answered {status}: too old" in coordinator.err
    assert "\x1b" not in coordinator.err
    assert health(recorded, "metrics")[0] == "collector_degraded"


@pytest.mark.parametrize("fault", ["absent", "hung"])
def test_one_signal_does_not_hold_up_the_others(recorded, fault):
    released = threading.Event()

    def answer(request):
        if request.signal == "profiles":
            released.wait(60 if fault == "hung" else 0)
            return 404, {}, b"404 page not found"

    with Receiver(answer) as receiver:
        coordinator = recorded.coordinator("--otlp", receiver.url)
        wait_until_sent(recorded, "metrics")
        coordinator.stop()
        released.set()
    assert_same(recorded, receiver.accepted(), ["metrics", "logs"])
    hint = "service.profilesSupport" if fault == "absent" else "profiles are not all sent"
    assert hint in coordinator.err


def test_an_outage_and_restarts_only_delay(recorded):
    port = free_port()
    url = f"http://me:secret@127.0.0.1:{port}"
    coordinator = recorded.coordinator("--otlp", url)
    coordinator.wait_for_output("OTLP profiles are delayed: cannot reach")
    wait_for(lambda: count(recorded, "backlog", "profiles"), "a backlog")
    coordinator.kill_group()
    assert "secret" not in coordinator.err
    with Receiver(port=port) as receiver:
        export_all(recorded, url)
        recorded.coordinator("--otlp", url).stop()
    assert_same(recorded, receiver.accepted())


def test_run_retries_at_its_end(lab):
    def answer(request):
        return (503, {}, b"") if len(receiver.seen(request.signal)) < 4 else None

    with Receiver(answer) as receiver:
        lab.run("run", "--otlp", receiver.url, "--", PYTHON, "-c", "sum(range(10**7))")
    assert_same(lab, receiver.accepted(), ["profiles", "logs"])


def test_data_that_expires_unsent_is_counted(recorded):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    coordinator = recorded.coordinator("--otlp", url)
    wait_for(lambda: coordinator.err.count(" are delayed") >= len(otlp.REQUESTS), "the outage")
    coordinator.kill_group()
    # With no exporter running, none can count the loss before the last coordinator does.
    coordinator = recorded.coordinator("--retention", "1s")
    left = "SELECT 1 FROM samples UNION ALL SELECT 1 FROM timeline_markers"
    wait_for(lambda: not recorded.json("query", left)["rows"], "expiry")
    coordinator.kill_group()
    with Receiver(port=port) as receiver:
        coordinator = recorded.coordinator("--otlp", url)
        for signal in otlp.REQUESTS:
            wait_for(lambda s=signal: count(recorded, "expired_total", s), f"expired {signal}")
        coordinator.stop()
    assert not receiver.seen("profiles")
    assert "expired before they were sent" in coordinator.err
    assert "collector_degraded" in health(recorded, "profiles")


def test_a_damaged_window_is_counted_and_skipped(recorded):
    with contextlib.closing(sqlite3.connect(recorded.data / "store.db")) as store, store:
        store.execute("UPDATE raw_windows SET data = x'00' WHERE content = 1")
        (damaged,) = store.execute(
            "SELECT count(*) FROM raw_windows WHERE content = 1 AND id > 0"
        ).fetchone()
    with Receiver() as receiver:
        coordinator = recorded.coordinator("--otlp", receiver.url)
        wait_for(lambda: count(recorded, "damaged_total", "profiles") == damaged, "the count")
        wait_until_sent(recorded, "metrics")
    assert "are damaged" in coordinator.err


def test_signals_can_be_turned_off_and_sent_apart(recorded):
    with Receiver() as receiver:
        recorded.coordinator("--otlp", receiver.url, "--otlp-signals", "logs").stop()
        assert {request.signal for request in receiver.requests} == {"logs"}
        kinds = Counter(r.event_name for _, r in otlp.records(receiver.accepted()["logs"]))
        assert (kinds["warning"], kinds["phase"]) == (2, 0)
        receiver.requests.clear()
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
            "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"{receiver.url}/as/given",
            "OTEL_PROFILES_EXPORTER": "none",
            "OTEL_LOGS_EXPORTER": "none",
        }
        recorded.coordinator(env={**env, "OTEL_SDK_DISABLED": "true"}).stop()
        assert not receiver.requests
        recorded.coordinator(env=env).stop()
    assert {request.path for request in receiver.requests} == {"/as/given"}
    sent = otlp.points([otlp.decode("metrics", r.body) for r in receiver.requests])
    assert sum(p.as_int for _, m, p in sent if m.name == "endpoint_call_throughput") == 2 * STEPS


def test_tls_checks_both_sides(recorded):
    def certificate(name):
        crt, key = recorded.dir / f"{name}.crt", recorded.dir / f"{name}.key"
        options = "req -x509 -nodes -newkey ed25519 -addext subjectAltName=IP:127.0.0.1"
        command = ["openssl", *options.split(), "-subj", f"/CN={name}", "-keyout", key, "-out", crt]
        subprocess.run(command, check=True, capture_output=True)
        key.chmod(0o644)
        return str(crt), str(key)

    server, client = certificate("server"), certificate("client")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client[0])
    tls.load_cert_chain(*server)
    tls.verify_mode = ssl.CERT_REQUIRED
    env = {
        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": client[0],
        "OTEL_EXPORTER_OTLP_CLIENT_KEY": client[1],
    }
    with Receiver(tls=tls) as receiver:
        distrustful = recorded.coordinator("--otlp", receiver.url, env=env)
        distrustful.wait_for_output("certificate")
        distrustful.kill_group()
        assert not receiver.requests
        export_all(recorded, receiver.url, env={**env, "OTEL_EXPORTER_OTLP_CERTIFICATE": server[0]})
    assert_same(recorded, receiver.accepted())


@pytest.mark.parametrize(
    ("flags", "variable", "value", "words"),
    [
        (["--otlp", "127.0.0.1:4318"], "", "", "a URL such as"),
        (["--otlp-signals", "traces"], "", "", "some of profiles,metrics,logs"),
        (["--otlp-signals", "phases"], "", "", "phases needs logs"),
        ([], "PROTOCOL", "grpc", "http/protobuf"),
        ([], "HEADERS", "a=1,secret", "entry 2 of OTEL_EXPORTER_OTLP_HEADERS"),
        ([], "HEADERS", "a=secret%0D%0Ab: c", "no valid HTTP header"),
        ([], "HEADERS", "a=secret%", "not key=value"),
        ([], "LOGS_TIMEOUT", "5s", "milliseconds"),
        ([], "COMPRESSION", "zstd", "gzip or none"),
        ([], "CERTIFICATE", "absent.pem", "cannot read absent.pem"),
    ],
)
def test_a_bad_setting_is_explained(lab, flags, variable, value, words):
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        f"OTEL_EXPORTER_OTLP_{variable}": value,
    }
    result = lab.run("coordinator", *flags, env=env, status=2)
    assert words in result.stderr
    assert "secret" not in result.stderr


def test_variables_meant_for_the_job_do_not_stop_it(lab):
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
    }
    result = lab.run("run", "--", "printenv", "OTEL_EXPORTER_OTLP_PROTOCOL", env=env)
    assert result.stdout == "grpc\n"
    assert "runs without OTLP export" in result.stderr
