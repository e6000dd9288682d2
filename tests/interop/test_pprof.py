"""`go tool pprof` opens a profile, and finds the same totals."""

import re
import subprocess
from collections import Counter

import pytest
from harness import peer
from recording import copy_recording
from stacks import functions


def pprof(lab, *args):
    command = [peer("pprof", "pprof"), *args, "-nodefraction=0", "profile.pb.gz"]
    result = subprocess.run(command, cwd=lab.dir, capture_output=True, text=True, check=True)
    assert "rror" not in result.stderr
    return result.stdout


def own_values(lab, *args):
    """Each function's flat value."""
    rows = re.findall(
        r"(?m)^ *(-?\d+)(?:us)? +\S+% +\S+% +\S+ +\S+%  (.+)$", pprof(lab, "-top", *args)
    )
    return Counter({name: int(value) for value, name in rows if int(value)})


def leaves(profile):
    found = Counter()
    for stack, value in profile.items():
        found[functions(stack)[-1].removesuffix("_[k]")] += value
    return found


@pytest.mark.parametrize("kind", ["cpu", "off_cpu", "wall"])
def test_totals_and_labels(lab, kind):
    copy_recording(lab)
    lab.run("profile", "--type", kind, "--format", "pprof", "-o", "profile.pb.gz")
    unit = [] if kind == "cpu" else ["-unit=us"]
    assert own_values(lab, *unit) == leaves(lab.folded("--type", kind)) != Counter()
    for focus, flags in {
        "rank=0": ["--ranks", 0],
        "rank=1": ["--ranks", 1],
        "phase=sync": ["--phase", "sync"],
    }.items():
        expected = leaves(lab.folded("--type", kind, *flags))
        assert own_values(lab, *unit, f"-tagfocus={focus}") == expected, focus
    # Until its exec, a rank has the name of the program that started it.
    named, other = (
        own_values(lab, *unit, f"-tag{how}=thread=python") for how in ("focus", "ignore")
    )
    assert named + other == own_values(lab, *unit) and named.total() > other.total()
    assert re.search(r"serving\.py:\d+", pprof(lab, "-top", "-lines"))


def test_a_comparison_is_a_difference_also_from_a_live_coordinator(lab):
    copy_recording(lab)
    lab.coordinator().wait_for_output("HTTP API")
    lab.run("profile", "--ranks", 1, "--against", 0, "--format", "pprof", "-o", "profile.pb.gz")
    expected = leaves(lab.folded("--ranks", 1))
    expected.subtract(leaves(lab.folded("--ranks", 0)))
    assert dict(own_values(lab)) == {name: value for name, value in expected.items() if value}
