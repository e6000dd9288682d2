"""Makes seeds and runs the fuzzers. Usage: run.py FOLDER SECONDS_EACH [TARGET...]

FOLDER holds the programs. What the fuzzers learn stays in its corpus/, and what fails in found/.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import seeds

# These get every msgpack document that a real run opened.
DOCUMENTS = ("agent", "requests", "answers", "spool", "store", "blobs")


def fuzz(folder, seconds, target):
    corpus, found = folder / "corpus" / target, folder / "found"
    for needed in corpus, found:
        needed.mkdir(parents=True, exist_ok=True)
    own = folder / "seeds" / ("documents" if target in DOCUMENTS else target)
    assert any(own.iterdir()), f"{target} has no seeds"
    limits = ["-timeout=60", "-max_len=32768", "-malloc_limit_mb=512", f"-max_total_time={seconds}"]
    command = [folder / "fuzz", *limits, "-entropic_scale_per_exec_time=1"]
    command += [f"-artifact_prefix={found}/{target}-", corpus, own]
    env = {**os.environ, "FUZZ_TARGET": target, "UBSAN_OPTIONS": "print_stacktrace=1"}
    result = subprocess.run(command, env=env, stderr=subprocess.PIPE, check=False)
    log = result.stderr.decode(errors="replace")
    if result.returncode:
        report = re.sub(r"(?m)^#\d+\t.*\n", "", log)
        print(f"{target} FAILED\n{report[-6000:]}", flush=True)
        print(f"Repeat it with: FUZZ_TARGET={target} {folder}/fuzz FILE\n", flush=True)
    else:
        runs, edges = re.findall(r"#(\d+)\tDONE +cov: (\d+)", log)[-1]
        print(f"{target:10} {int(runs):12,} inputs {int(edges):6,} edges", flush=True)
    return not result.returncode


def main(folder, seconds, *chosen):
    folder = Path(folder).resolve()
    targets = chosen or sorted(subprocess.check_output([folder / "fuzz"], text=True).split())
    seeds.make(folder / "harvest", folder / "seeds")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda target: fuzz(folder, seconds, target), targets))
    sys.exit(0 if all(passed) else 1)


main(*sys.argv[1:])
