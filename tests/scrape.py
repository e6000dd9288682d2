"""The coordinator's page for Prometheus."""

import re

from api import request
from harness import wait_for

SAMPLE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Page:
    def __init__(self, lab, query=""):
        wait_for((lab.data / "token").exists, "the token")
        status, self.text = request(lab, f"/metrics{query}")
        assert status == 200, self.text
        lines = [SAMPLE.fullmatch(line) for line in self.text.split("\n")[:-1] if line[0] != "#"]
        self.samples = [(m[1], dict(LABEL.findall(m[2] or "")), float(m[3])) for m in lines]

    def values(self, name, **labels):
        return [v for n, has, v in self.samples if n == name and labels.items() <= has.items()]

    def value(self, name, **labels):
        (only,) = self.values(name, **labels)
        return only
