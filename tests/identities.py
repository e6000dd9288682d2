"""Compares the ranks that rankscope found with what jobs/identify.py says of itself."""

from harness import PYTHON, wait_for
from stacks import job

SLURM = ("SLURM_PROCID", "SLURM_LOCALID")
TORCHRUN = ("RANK", "LOCAL_RANK")
OPEN_MPI = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK")


def identify(lab, variables):
    """The job's command."""
    return [PYTHON, job(lab, "identify.py"), *variables]


def check_identities(lab, world_size, *reading, attempt=0):
    """Wait until the live ranks are exactly the job's own, and return the job's name."""
    told = lab.dir / "identities"

    def everyone():
        return told.exists() and len(told.read_text().splitlines()) == world_size

    wait_for(everyone, "the job to start", timeout=120)
    expected = sorted(f"{line} {world_size} {attempt}" for line in told.read_text().splitlines())
    told.unlink()
    keys = ("rank", "local_rank", "host", "pid", "world_size", "attempt")
    live = []

    def found():
        live[:] = [r for r in lab.ranks(*reading) if r["state"] not in ("exited", "unreachable")]
        return sorted(" ".join(str(r[key]) for key in keys) for r in live) == expected

    try:
        wait_for(found, f"the ranks {expected}")
    finally:
        print(live)
    (name,) = {rank["job"] for rank in live}
    return name
