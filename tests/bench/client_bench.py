"""What recording costs a job: in C, in Python beside OpenTelemetry, and in a PyTorch step."""

import json
import sys
import tempfile
from pathlib import Path

from clients import c_program, client_env
from harness import Lab, peer
from measure import verdict
from stacks import job

STEP_SECONDS = 60
NOISE = 1.1  # Between two runs of the same loop.


def observe(lab, *command, env=None):
    return json.loads(lab.run("run", "--", *command, env=env, timeout=600).stdout)


def run():
    with tempfile.TemporaryDirectory(prefix="rankscope-bench-") as folder:
        lab, torch = Lab(Path(folder)), peer("torch")
        c = observe(lab, c_program(lab, Path(__file__).with_name("client_cost.c").read_text()))
        env = client_env(lab, sys.executable)
        python = observe(lab, sys.executable, job(lab, "client_cost.py"), env=env)
        env = {**client_env(lab, torch), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        command = torch, job(lab, "instrument_cost.py"), STEP_SECONDS
        steps = {what: observe(lab, *command, what, env=env) for what in ("phases", "all")}

    rows = {
        "C: rs_record": c["record"],
        "C: rs_record on two threads": c["record_two"],
        "C: rs_call and rs_end": c["call"],
        "C:   their two clock reads": c["clocks"],
        "C: a phase": c["phase"],
        "Python: a call": python["call"],
        "Python: a phase": python["phase"],
        "Python: OpenTelemetry counter and histogram": python["opentelemetry"],
    }
    for name, cost_ns in rows.items():
        print(f"{name:44} {cost_ns:7.1f} ns")
    for what, step in steps.items():
        added, low, high = (1e6 * step[key] for key in ("added", "low", "high"))
        print(
            f"instrument(), with {what}, adds {added:.0f} us ({low:.0f} to {high:.0f}) to a step "
            f"of {1e3 * step['step']:.1f} ms, over {step['pairs']} pairs"
        )
    added = 1e6 * steps["all"]["added"]
    ratio = python["opentelemetry"] / python["call"]
    return all(
        [
            verdict(
                "a call costs at most 25 ns in C", max(c["record"], c["call"] - c["clocks"]) <= 25
            ),
            verdict("and no more on two threads", c["record_two"] <= min(25, NOISE * c["record"])),
            verdict(f"at least 10 times cheaper than OpenTelemetry: {ratio:.0f}", ratio >= 10),
            verdict(f"instrument() adds under 0.5% to 20 ms: {added / 20e3:.2%}", added < 100),
        ]
    )
