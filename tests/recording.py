"""A small finished job, recorded once, that the tests of export copy into their labs."""

import functools
import os
import tempfile
from pathlib import Path

from clients import client_env
from harness import PYTHON, Lab
from stacks import job

STEPS = 40


def two_ranks(lab, steps=STEPS):
    """The command of a job named `serve`, and its variables."""
    rank = f"LOCAL_RANK=0 WORLD_SIZE=2 {PYTHON} {job(lab, 'serving.py')} {steps}"
    env = {**client_env(lab), "TORCHELASTIC_RUN_ID": "serve"}
    return ["sh", "-c", f"RANK=0 {rank} & RANK=1 {rank}; wait"], env


@functools.lru_cache
def _store():
    with tempfile.TemporaryDirectory(prefix="rankscope-test-") as folder:
        lab = Lab(Path(folder))
        command, env = two_ranks(lab)
        lab.run("run", "--hz", 499, "--", *command, env=env)
        return (lab.data / "store.db").read_bytes()


def copy_recording(lab):
    lab.data.mkdir()
    (lab.data / "store.db").write_bytes(_store())
    owner = lab.dir.stat()
    for path in (lab.data, lab.data / "store.db"):
        os.chown(path, owner.st_uid, owner.st_gid)
