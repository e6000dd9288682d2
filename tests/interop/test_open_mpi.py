"""Ranks and the job's name under the real mpirun. test_slurm.py has it on two nodes."""

import shutil
from pathlib import Path

import pytest
from harness import require
from identities import OPEN_MPI, check_identities, identify

MPIRUN = ["mpirun.openmpi", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo", "-np", "3"]


@pytest.mark.parametrize("where", ["around mpirun", "around each rank"])
def test_mpirun_on_one_host(user_lab, where):
    lab = user_lab
    require(shutil.which(MPIRUN[0]), "needs Open MPI: run `make interop`")
    run = [lab.binary, "run", "--coordinator", "auto", "--listen", "127.0.0.1:0", "--"]
    launch = [*run, *MPIRUN] if where == "around mpirun" else [*MPIRUN, *run]
    mpirun = lab.spawn(*launch, *identify(lab, OPEN_MPI))
    try:
        job = check_identities(lab, 3)
        environment = Path(f"/proc/{lab.ranks()[0]['pid']}/environ").read_text().split("\0")
        assert f"PMIX_NAMESPACE={job}" in environment
        dumps = lab.json("dump", "--python-only")["dumps"]
        assert sorted(dump["rank"] for dump in dumps) == [0, 1, 2]
    finally:
        (lab.dir / "done").touch()
    assert mpirun.wait(60) == 0
    assert [(r["job"], r["state"]) for r in lab.ranks()] == [(job, "exited")] * 3
