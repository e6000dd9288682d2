"""Memory, descriptors and disk of an agent and a coordinator while processes come and go.

SOAK_MINUTES (20) sets its length. The retention is a tenth of that, so data expires throughout.
"""

import os
import re
import statistics
import tempfile
import time
from pathlib import Path

from clients import client_env
from harness import PYTHON, Lab
from measure import verdict

SECONDS = 60 * float(os.environ.get("SOAK_MINUTES", "20"))
LOOKS = 240
GROWTH_MAX = 1.05

# Each job is new in every way: its name, its code, its phases and its series.
CHURN = """
import itertools, os, signal, subprocess, sys, time

RANK = '''
import os, sys, threading, time, rankscope
name = "work_" + os.environ["TORCHELASTIC_RUN_ID"]
exec(f"def {name}():\\\\n sum(range(300_000)); time.sleep(0.4)")
worker = os.fork()
threading.Thread(target=time.sleep, args=(1,)).start()
for _ in range(8):
    with rankscope.phase(name), rankscope.Endpoint(name).call():
        globals()[name]()
    rankscope.step()
if worker:
    os.wait()
'''

for job in itertools.count():
    env = {**os.environ, "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": str(job)}
    ranks = [
        subprocess.Popen([sys.executable, "-c", RANK], env={**env, "RANK": rank}) for rank in "01"
    ]
    if job % 3 == 0:
        time.sleep(2)
        ranks[1].send_signal(signal.SIGKILL)
    for rank in ranks:
        rank.wait()
    print("job", flush=True)
"""


def gauges(name, pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return {
        f"{name}'s memory, MB": int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 976.5625,
        f"{name}'s descriptors": len(os.listdir(f"/proc/{pid}/fd")),
    }


def soak(lab):
    coordinator = lab.coordinator("--retention", SECONDS / 10)
    churn = lab.spawn(PYTHON, lab.script(CHURN), env=client_env(lab))
    agent = lab.agent("--pid", churn.pid)
    reads = [["status"], ["profile"], ["dump"], ["metrics"], ["query", "SELECT * FROM samples"]]
    began, looks = time.monotonic(), []
    for look in range(LOOKS):
        time.sleep(max(0, began + (look + 1) * SECONDS / LOOKS - time.monotonic()))
        looks.append(
            {
                **gauges("the agent", agent.pid),
                **gauges("the coordinator", coordinator.pid),
                "the store, MB": (lab.data / "store.db").stat().st_size / 1e6,
            }
        )
        lab.run(*reads[look % len(reads)], status=None)  # Between two jobs, a dump finds no rank.
    assert churn.poll() is None and not churn.err, churn.err
    print(f"{churn.out.count('job')} jobs of 4 processes. The median of each quarter of the time:")
    return looks


def run():
    with tempfile.TemporaryDirectory(prefix="rankscope-bench-") as folder:
        lab = Lab(Path(folder))
        try:
            looks = soak(lab)
        finally:
            lab.close()
    met = []
    for name in looks[0]:
        values = [look[name] for look in looks]
        parts = [values[i * LOOKS // 4 : (i + 1) * LOOKS // 4] for i in range(4)]
        medians = [statistics.median(part) for part in parts]
        # A descriptor count moves with the processes alive at that moment.
        bound = max(parts[1]) if "descriptors" in name else medians[1] * GROWTH_MAX
        figures = ", ".join(f"{median:.1f}" for median in medians)
        met.append(verdict(f"flat: {name}: {figures}", medians[3] <= bound))
    return all(met)
