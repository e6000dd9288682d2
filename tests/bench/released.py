"""The last release's program, built from this repository's history, to measure beside."""

import os
import subprocess

from harness import PEERS, ROOT
from release import RELEASES


def released_binary():
    commit = RELEASES[-1].name
    folder = PEERS / f"release-{commit}"
    if not (folder / "build/rankscope").exists():
        folder.mkdir(exist_ok=True)
        source = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
        subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
        make = ["make", "-s", f"-j{os.cpu_count()}", "-C", folder, "build/rankscope"]
        subprocess.run(make, check=True, stdout=subprocess.DEVNULL)
    return folder / "build/rankscope"
