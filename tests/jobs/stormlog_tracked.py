"""Runs Stormlog's own trackers through an eventful life, and has them save it in every form.

The device is a stand-in that fills up and fails on cue. All else is Stormlog's.
"""

import contextlib
import sys
import threading
import time
from pathlib import Path

from stormlog.cpu_profiler import CPUMemoryTracker
from stormlog.device_collectors import (
    DeviceMemoryCapabilities,
    DeviceMemoryCollector,
    DeviceMemorySample,
)
from stormlog.telemetry_sink import TelemetrySinkConfig
from stormlog.tracker import MemoryTracker

TOTAL = 80 * 2**30


class Device(DeviceMemoryCollector):
    used, broken = TOTAL // 10, False

    def name(self):
        return "cuda"

    def is_available(self):
        return True

    def sample(self):
        if self.broken:
            raise RuntimeError('the driver said "no"')
        return DeviceMemorySample(
            self.used, self.used, self.used, TOTAL - self.used, TOTAL, None, None, 0
        )

    def capabilities(self):
        known = ["allocator_allocated", "allocator_reserved"]
        known += ["device_used", "device_free", "device_total"]
        flags = {f"supports_{name}": True for name in known}
        return DeviceMemoryCapabilities("cuda", "stormlog.cuda_tracker", "test", **flags)


def await_event(tracker, event_type):
    while not tracker.get_events(event_type=event_type):
        time.sleep(0.01)


def train(tracker):
    def load():
        with tracker.phase("lädt, 'data'\n2", metadata={"shape": (2, 3), "at": None}):
            pass

    for step in range(3):
        with tracker.phase("step", metadata={"step": step}):
            loader = threading.Thread(target=load, name="loader")
            loader.start()
            with tracker.phase("forward"), tracker.phase("attention"):
                loader.join()


def finish(tracker, folder, name):
    tracker.enter_phase("never closed")
    tracker.stop_tracking()
    for form in ("json", "csv"):
        tracker.export_events(f"{folder}/{name}.{form}", format=form)


def track(folder, rank):
    def settings(name):
        sink = TelemetrySinkConfig(
            folder / "sinks" / name,
            flush_every_events=10,
            rollover_max_events=20,
            retention_max_files=1000,
        )
        identity = {"job_id": "run-7", "rank": rank, "local_rank": rank, "world_size": 3}
        return {"sampling_interval": 0.02, "telemetry_sink_config": sink, **identity}

    if rank == 2:
        tracker = CPUMemoryTracker(**settings("rank2"))
        tracker.start_tracking()
        train(tracker)
        finish(tracker, folder, "rank2")
        return
    device = Device()
    tracker = MemoryTracker(
        collector=device,
        enable_oom_flight_recorder=True,
        oom_dump_dir=str(folder / "dumps"),
        **settings(f"rank{rank}"),
    )
    tracker.start_tracking()
    train(tracker)
    if rank == 1:
        for share, event_type in ((0.85, "warning"), (0.99, "critical")):
            device.used = int(TOTAL * share)
            await_event(tracker, event_type)
        with contextlib.suppress(RuntimeError), tracker.capture_oom("backward"):
            raise RuntimeError("CUDA out of memory")
        device.used = TOTAL // 10
        for device.broken, event_type in ((True, "degraded"), (False, "recovered")):
            await_event(tracker, f"collector_{event_type}")
    finish(tracker, folder, f"rank{rank}")


for number in range(3):
    track(Path(sys.argv[1]), number)
