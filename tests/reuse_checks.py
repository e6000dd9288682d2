"""What must hold when the bpf sampler reuses parts of earlier samples."""

import re
from collections import Counter
from types import SimpleNamespace

from harness import require_root
from stacks import JOBS, compile_c, functions, job

CHECKING = {"RANKSCOPE_CHECK_REUSE": "1"}
REPORT = re.compile(r"checked (\d+) samples: (\d+) needed .*, (\d+) reused .*, and (\d+) differed")


def reuse_report(messages):
    """The counts that an agent with CHECKING logs at its end."""
    print(messages)
    counts = map(int, REPORT.search(messages).groups())
    return SimpleNamespace(**dict(zip(("checked", "partial", "reused", "differing"), counts)))


def look_alikes(lab, python, *arguments):
    require_root("the bpf sampler")
    source = (JOBS / "look_alike_waits.c").read_text()
    library = compile_c(lab, source, "waits.so", "-shared", "-fPIC")
    return [python, job(lab, "look_alike_waits.py"), library, *arguments]


def run_look_alikes(lab, python, *arguments, env=None):
    command = look_alikes(lab, python, 12, *arguments)
    return lab.run("run", "--sampler", "bpf", "--hz", 999, "--", *command, env=env)


def callers_by_leaf(lab):
    """How many samples have each pair of a numbered caller and the number of their leaf."""
    lines = (JOBS / "look_alike_waits.py").read_text().splitlines()
    pairs = Counter()
    for stack, count in lab.folded().items():
        found = functions(stack)
        at = [re.fullmatch(r"by_line \(.*:(\d+)\)", frame) for frame in stack]
        found += [lines[int(match[1]) - 1].split()[-1] for match in at if match]
        leaves = [name[-1] for name in found if name.startswith("leaf_")]
        for name in found:
            if leaves and re.fullmatch(r"(python|line|native|made)_\d", name):
                pairs[name, leaves[0]] += count
    return pairs


def check_look_alikes(lab, python):
    run_look_alikes(lab, python)
    kinds = ("python", "line", "native")
    assert set(callers_by_leaf(lab)) == {(f"{k}_{n}", n) for k in kinds for n in "012"}


def check_generated_look_alikes(lab, python):
    run_look_alikes(lab, python, "generated")
    check_callers_match(lab)


def check_callers_match(lab):
    pairs = callers_by_leaf(lab)
    assert pairs
    assert [(caller, leaf) for caller, leaf in pairs if not caller.endswith(leaf)] == []
