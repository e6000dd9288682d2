"""Prints the events and markers that Stormlog finds in each group of paths on standard input."""

import json
import sys
from pathlib import Path

from stormlog.telemetry import (
    load_telemetry_sessions,
    telemetry_event_from_record,
    telemetry_event_to_dict,
)
from stormlog.timeline_markers import derive_timeline_markers, timeline_marker_to_dict


def load(path):
    if Path(path).name != "events.json":
        return [event for session in load_telemetry_sessions(path) for event in session.events]
    # The loader refuses the null gauges that Stormlog writes in its own OOM dumps.
    return [
        telemetry_event_from_record({k: v for k, v in record.items() if v is not None})
        for record in json.loads(Path(path).read_text())
    ]


def read(paths):
    events = [event for path in paths for event in load(path)]
    events.sort(key=lambda event: event.timestamp_ns)
    return {
        "events": [telemetry_event_to_dict(event) for event in events],
        "markers": [timeline_marker_to_dict(m) for m in derive_timeline_markers(events)],
    }


json.dump([read(paths) for paths in json.load(sys.stdin)], sys.stdout)
