"""Requests to the HTTP API of a lab's coordinator."""

import http.client
import json

from harness import TIMEOUT


def request(lab, path, body=None, token=None):
    """The status and the content. A body makes it a POST."""
    token = (lab.data / "token").read_text().strip() if token is None else token
    connection = http.client.HTTPConnection(lab.http, timeout=TIMEOUT)
    connection.request(
        "GET" if body is None else "POST",
        path,
        json.dumps(body) if isinstance(body, dict) else body,
        {"Authorization": f"Bearer {token}"} if token else {},
    )
    response = connection.getresponse()
    text = response.read().decode()
    connection.close()
    is_json = response.getheader("Content-Type") == "application/json"
    return response.status, json.loads(text) if is_json else text
