"""Builds rankscope's packages from the checkout, and checks an installed copy."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import BINARY, PYTHON, ROOT, require
from stacks import total

UNITS = ROOT / "deploy" / "systemd"
BUILD = os.path.relpath(BINARY.parent, ROOT)


def make(*arguments):
    command = ["make", "-s", "-C", ROOT, f"BUILD={BUILD}", *arguments]
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def package(target):
    """The file that `make deb` or `make dist` makes."""
    require(target != "deb" or shutil.which("dpkg-shlibdeps"), "needs dpkg-dev")
    return ROOT / make(target).rpartition("Made ")[2].strip()


def unit_setting(unit, name):
    """The words of a setting in one of the systemd units."""
    lines = (UNITS / f"rankscope-{unit}.service").read_text().splitlines()
    return [
        w for line in lines if line.startswith(f"{name}=") for w in line[len(name) + 1 :].split()
    ]


def check_demo(lab, prefix, binary=None, **run):
    """The installed program profiles the installed demo, and finds its slow rank."""
    lab.binary = binary or Path(prefix, "bin/rankscope")
    lab.run("run", "--", PYTHON, Path(prefix, "share/doc/rankscope/examples/demo.py"), **run)
    assert [rank["rank"] for rank in lab.ranks()] == [0, 1, 2, 3]
    decoding = [total(lab.folded("--ranks", rank), "decode_record") for rank in range(4)]
    assert decoding[2] == max(decoding) > 0
