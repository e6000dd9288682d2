"""Prints what one recorded call costs in Python, beside the OpenTelemetry SDK, in ns as JSON."""

import json
import statistics
import time
import timeit

import rankscope
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

meter = MeterProvider([InMemoryMetricReader()]).get_meter("bench")
names = {
    "push": rankscope.Endpoint("push", actor="trainer"),
    "phase": rankscope.phase,
    "calls": meter.create_counter("calls"),
    "latency": meter.create_histogram("latency"),
    "labels": {"method": "push", "actor": "trainer"},
}
statements = {
    "call": "with push.call(size=4096): pass",
    "phase": "with phase('forward'): pass",
    "opentelemetry": "calls.add(1, labels); latency.record(250.0, labels)",
}
costs = {name: [] for name in statements}
for _ in range(15):
    for name, statement in statements.items():
        seconds = timeit.timeit(statement, timer=time.thread_time, number=20000, globals=names)
        costs[name].append(seconds / 20000 * 1e9)
print(json.dumps({name: statistics.median(values) for name, values in costs.items()}))
