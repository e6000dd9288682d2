"""The names that the HTTP server answers to, HTTPS, and bodies that are refused unread."""

import contextlib
import http.client
import shutil
import socket
import ssl

import pytest
from harness import TIMEOUT, require


def status_of(connection, path, **headers):
    with contextlib.closing(connection):
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def start(lab, *flags):
    """Returns the path and query of the link that the coordinator prints."""
    lab.coordinator(*flags).wait_for_output("?token=")
    return f"/v1/status?token={(lab.data / 'token').read_text().strip()}"


def test_only_known_names_are_served_even_with_the_token(lab):
    path = start(lab, "--http-host", "scope.example,other.example")
    own = socket.gethostname()
    known = ["localhost:1", "127.0.0.1", "[::1]:7421", own, "SCOPE.example.:80", "other.example"]
    unknown = ["evil.example", f"{own}.evil.example", "127.0.0.1.evil.example", "scope", "", "a b"]
    for host in known + unknown:
        for route in (path, "/"):
            status = status_of(http.client.HTTPConnection(lab.http), route, Host=host)
            assert status == (200 if host in known else 403), host


def test_a_body_that_is_announced_too_large_is_refused_before_it_is_sent(lab):
    path = start(lab)
    for headers in (
        {"Content-Length": str(1 << 40)},
        {"Content-Length": str(2 << 20), "Expect": "100-continue"},
    ):
        assert (
            status_of(http.client.HTTPConnection(lab.http, timeout=TIMEOUT), path, **headers) == 413
        )


def test_https_serves_the_given_certificate_and_nothing_in_the_clear(lab):
    require(shutil.which("openssl"), "needs openssl: run `make setup`")
    for name in ("a", "b"):
        made = lab.spawn(
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"),
            *("-keyout", f"{name}.key", "-out", f"{name}.pem"),
        )
        assert made.wait(TIMEOUT) == 0
    for flags, status, expected in (
        (["--http-cert", "a.pem", "--http-key", "b.key"], 1, "belong together"),
        (["--http-cert", "a.pem"], 1, "belong together"),
        (["--http-cert", "absent"], 1, "cannot read absent"),
        (["--http-key", "a.key"], 2, "needs --http-cert"),
    ):
        refusal = lab.run("coordinator", "--listen", ":0", "--http", ":0", *flags, status=status)
        assert expected in refusal.stderr

    path = start(lab, "--http-cert", "a.pem", "--http-key", "a.key")
    assert f"https://{lab.http}/?token=" in lab.processes[-1].err
    trusting = ssl.create_default_context(cafile=lab.dir / "a.pem")
    assert status_of(http.client.HTTPSConnection(lab.http, context=trusting), path) == 200
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        status_of(http.client.HTTPConnection(lab.http, timeout=TIMEOUT), path)
