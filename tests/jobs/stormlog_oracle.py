"""Prints the events and markers that Stormlog finds in each group of paths on standard input."""

import json
import sys

from stormlog.telemetry import load_telemetry_sessions, telemetry_event_to_dict
from stormlog.timeline_markers import derive_timeline_markers, timeline_marker_to_dict


def read(paths):
    events = [e for path in paths for s in load_telemetry_sessions(path) for e in s.events]
    events.sort(key=lambda event: event.timestamp_ns)
    return {
        "events": [telemetry_event_to_dict(event) for event in events],
        "markers": [timeline_marker_to_dict(m) for m in derive_timeline_markers(events)],
    }


json.dump([read(paths) for paths in json.load(sys.stdin)], sys.stdout)
