"""How long a mixed dump of four hung PyTorch ranks takes, beside py-spy."""

import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from harness import peer, wait_for
from measure import RANKS, stopped_share, torch_job, verdict

REPEATS = 7


def timed(action, pids):
    """The median time of an action, and the share of a second series that ranks were stopped."""
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    with ThreadPoolExecutor() as pool:
        again = pool.submit(lambda: [action() for _ in range(REPEATS)])
        return statistics.median(times), stopped_share(pids, lambda: not again.done())


def run():
    with torch_job(2) as (lab, launcher, pids):
        launcher.wait_for_output("hanging")

        def py_spy():
            for pid in pids:
                command = [peer("torch", "py-spy"), "dump", "--native", "--pid", str(pid)]
                subprocess.run(command, check=True, capture_output=True)

        def cold():
            return lab.run("dump", "--pid", launcher.pid).stdout

        wait_for(lambda: "finalize_backward" in cold(), "the ranks to wait")
        results = {"py-spy dump --native": timed(py_spy, pids), "dump --pid": timed(cold, pids)}
        lab.coordinator()
        lab.agent("--pid", launcher.pid)
        lab.wait_for_ranks(RANKS)
        results["dump"] = timed(lambda: lab.run("dump"), pids)

    ratios = {name: results["py-spy dump --native"][0] / s for name, (s, _) in results.items()}
    print(f"{'':22}    time  faster  job stopped")
    for name, (seconds, stopped) in results.items():
        print(f"{name:22} {1000 * seconds:4.0f} ms {ratios[name]:6.1f}x {stopped:12.1%}")
    return all(
        [
            verdict("through an agent, at least 10 times faster", ratios["dump"] >= 10),
            verdict("cold, at least twice as fast", ratios["dump --pid"] >= 2),
            verdict("the job is never stopped", results["dump"][1] + results["dump --pid"][1] == 0),
        ]
    )
