"""--history under a simulated fleet, with the current ClickHouse engine on the same machine.

HISTORY_RANKS (16384) and HISTORY_SECONDS (120) size the run, which fills at least 8 blocks. It is
then repeated within ClickHouse until it fills an hour, as far as `profile --against` reads it.
"""

import math
import os
import resource
import statistics
import time

from clickhouse import BLOCK, Current, await_upload
from fleet import RANKS_PER_HOST, Fleet
from harness import wait_for
from measure import scratch_lab, thread_seconds, verdict
from scale_bench import RARE_STACKS, cpu_seconds, disk_bytes

RANKS = int(os.environ.get("HISTORY_RANKS", "16384"))
SECONDS = float(os.environ.get("HISTORY_SECONDS", "120"))


def timed(lab, server, *args, runs=3, status=0):
    """The median seconds of a whole command. Its CPU time, with ClickHouse's, is printed too."""

    def clocks():
        own = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.monotonic(), own.ru_utime + own.ru_stime, cpu_seconds(server.process.pid)

    times = []
    for _ in range(runs):
        before = clocks()
        lab.run(*args, "--history", server.url, timeout=600, status=status)
        times.append([now - then for now, then in zip(clocks(), before)])
    wall, own, engine = map(statistics.median, zip(*times))
    cpu = f"CPU {own:.2f} s, and {engine:.2f} s in ClickHouse"
    print(f"  {' '.join(args):<24} {wall:6.2f} s; {cpu}", flush=True)
    return wall


def repeat_for_an_hour(server):
    """Repeat the first eight blocks, in the rollups that an hour has, and half a block after them.

    Of the rows of windows, only those around rank 7's are repeated, since no others are read.
    """
    (unit,) = server.rows("SELECT rollup_id FROM rankscope.rollups WHERE level = 1 LIMIT 1")[0]
    last = server.value("SELECT max(rolled_up) FROM rankscope.progress")
    units = round(3600 / 5 * RANKS / RANKS_PER_HOST * 2 / BLOCK / 8)
    first = block = 8 ** math.ceil(math.log(8 * units + last, 8))

    def copy(table, changes, where):
        server.run(
            f"INSERT INTO rankscope.{table} SELECT * REPLACE ({changes})"
            f" FROM (SELECT * FROM rankscope.{table} {where})"
        )

    for level in range(5, 0, -1):
        for _ in range(units // 8 ** (level - 1) % 8):
            n, of_unit = 8 ** (level - 1), f"WHERE rollup_id = {unit}"
            for table in "stack_sums", "process_sums":
                copy(table, f"{block} AS rollup_id, count * {n} AS count, us * {n} AS us", of_unit)
            span = f"{block} AS first_block, {block + 8 * n - 1} AS last_block"
            copy("rollups", f"{block} AS rollup_id, {level} AS level, {span}", of_unit)
            block += 8 * n
    processes = server.rows("SELECT DISTINCT process, rank FROM rankscope.samples ORDER BY process")
    at = [rank for _, rank in processes].index(7)
    near = ",".join(str(process) for process, _ in processes[max(at - 32, 0) : at + 32])
    server.run(
        "INSERT INTO rankscope.samples"
        f" SELECT * EXCEPT n REPLACE ({first} + 8 * n + block AS block)"
        f" FROM (SELECT *, arrayJoin(range({units})) AS n FROM rankscope.samples"
        f" WHERE block < 8 AND process IN ({near}))"
    )
    copy("samples", f"{block} AS block", f"WHERE block = 4 AND window_id % {BLOCK} < {BLOCK // 2}")
    moved = f"{block} AS rolled_up, {block * BLOCK} AS window_id, now() + 1 AS written"
    copy("progress", moved, "FINAL")


def stored_bytes(server):
    server.run("OPTIMIZE TABLE rankscope.processes FINAL")  # As the server does by itself in time.
    sql = """SELECT table, sum(bytes_on_disk) AS n FROM system.parts
             WHERE active AND database = 'rankscope' GROUP BY table ORDER BY n DESC"""
    return dict(server.rows(sql))


def run():
    with scratch_lab() as lab:
        server = Current(lab).start()
        coordinator = lab.coordinator("--history", server.url)
        fleet = Fleet(lab, RANKS, rare_stacks=RARE_STACKS)
        fleet.wait_until_stored()
        time.sleep(SECONDS)
        wait_for(lambda: fleet.report()["batches"] > 8 * BLOCK / 2, "eight blocks", 3600)
        sealed = fleet.stop()
        stopped = time.monotonic()
        await_upload(server, lab, 900)
        lag = time.monotonic() - stopped
        writing, local = thread_seconds(coordinator.pid)["uploader"], disk_bytes(lab)
        engine = cpu_seconds(server.process.pid)
        coordinator.stop()

        history = ("--history", server.url)
        windows = "SELECT any(end_ns - start_ns) AS ns FROM rankscope.samples"
        watched_ns = server.value(f"SELECT sum(ns) FROM ({windows} GROUP BY process, window_id)")
        seconds = watched_ns / 1e9 / RANKS
        print(
            f"  {seconds:.0f} s of {RANKS} ranks, with {sealed['rows'] / RANKS / seconds:.0f} rows"
        )
        print(f"  cores: {writing / seconds:.3f} to write, {engine / seconds:.2f} in ClickHouse")
        tables = {name: size / RANKS / seconds for name, size in stored_bytes(server).items()}
        print("  bytes:", ", ".join(f"{name} {n:.0f}" for name, n in tables.items() if n >= 0.5))
        print(f"  the store has {local / RANKS / seconds:.0f} bytes for each rank and second")
        total = sum(lab.folded(*history).values())
        for command in "profile", "metrics":
            timed(lab, server, command, runs=1)
        timed(lab, server, "why", runs=1, status=None)  # Its status is the verdict.
        repeat_for_an_hour(server)
        against = timed(lab, server, "profile", "--against", "7")
        cores, size = writing / seconds, sum(tables.values())
        return all(
            [
                verdict(
                    f"{total} samples there, of {sealed['samples']}", total == sealed["samples"]
                ),
                verdict(f"writing takes {cores:.3f} cores, under 0.15", cores < 0.15),
                verdict(
                    f"it keeps up: all is there {lag:.0f} s after the end, within 30", lag <= 30
                ),
                verdict(f"{size:.0f} bytes for each rank and second, under 150", size < 150),
                verdict(
                    f"one rank against the rest, over an hour, in {against:.1f} s, at most 3",
                    against <= 3,
                ),
            ]
        )
