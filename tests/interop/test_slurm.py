"""Jobs of a user without root under a real Slurm, on two nodes that share a home folder."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import NOBODY, PEERS, ROOT, Lab, peer, require, require_root, wait_for
from identities import OPEN_MPI, SLURM, TORCHRUN, check_identities, identify
from stacks import total

AUTO = "rankscope run --coordinator auto --"


def children(pid):
    return subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout.split()


def enter(first_process):
    return ["nsenter", "--target", first_process, "--net", "--uts", "--pid", "--mount"]


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """The command that enters each host."""
    require_root("network namespaces")
    require((PEERS / "slurm").exists(), "needs Slurm: run `make interop`")
    site = Lab(tmp_path_factory.mktemp("slurm"))
    namespaces = ["--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    script = [ROOT / "tests/slurm_cluster.sh", (PEERS / "slurm").resolve()]
    cluster = site.spawn("unshare", *namespaces, *script)
    try:
        cluster.wait_for_output("slurmd started on", 2)
        (head,) = children(cluster.pid)
        ways = [enter(pid) for child in children(head) for pid in children(child)]
        found = {subprocess.check_output([*w, "hostname"], text=True).strip(): w for w in ways}
        yield {**found, "head": enter(head)}
    finally:
        site.close()


@pytest.fixture
def login(hosts, user_lab):
    """A lab whose commands run on the login node. `shell` starts any command there."""
    lab = user_lab
    user = [f"--setuid={NOBODY}", f"--setgid={NOBODY}", f"--wdns={lab.dir}"]
    path = f"PATH={lab.dir}:/usr/bin:/bin"
    way_in = [*hosts["head"], *user, "env", path]
    login = Lab(lab.dir)
    login.binary = login.script(f'#!/bin/sh\nexec {shlex.join(way_in)} rankscope "$@"', "remote")
    os.chmod(login.binary, 0o755)
    login.shell = lambda command: login.spawn(*way_in, "sh", "-ec", command)
    yield login
    login.shell("scancel --me").wait(60)
    for log in lab.dir.glob("slurm-*.out"):
        print(log.read_text())
    login.close()


def submit(login, arguments):
    """Queue a batch job, and return its id."""
    sbatch = login.shell(arguments.replace("sbatch", "sbatch --parsable", 1))
    assert sbatch.wait(60) == 0
    return sbatch.out.strip()


def finish(login, job):
    (login.dir / "done").touch()
    state = login.shell(
        f"while squeue -hj {job} | grep -q .; do sleep 0.2; done; scontrol show job {job}"
    )
    assert state.wait(120) == 0
    assert "JobState=COMPLETED" in state.out
    (login.dir / "done").unlink()


def batch(login, script):
    return submit(login, f"sbatch -N2 -n4 --ntasks-per-node=2 --wrap {shlex.quote(script)}")


def test_srun_with_an_automatic_coordinator(login):
    job = batch(login, f"srun {AUTO} {shlex.join(identify(login, SLURM))}")
    assert check_identities(login, 4) == job
    dumps = login.json("dump", "--python-only")["dumps"]
    assert sorted((d["rank"], d["host"]) for d in dumps) == list(
        enumerate(["n1", "n1", "n2", "n2"])
    )
    login.wait_for_ranks(4, samples=5)
    finish(login, job)

    assert [(r["state"], r["exit_status"]) for r in login.ranks()] == [("exited", 0)] * 4
    for rank in range(4):
        assert total(login.folded("--ranks", rank), "train_step") > 0


def test_the_sbatch_example_with_torchrun(login):
    torch = Path(peer("torch", "torchrun")).resolve().parent
    shutil.copy(ROOT / "deploy/slurm/train.sbatch", login.dir)
    script = shlex.join(identify(login, TORCHRUN)[1:])
    job = submit(login, f"PATH=$PATH:{torch} RANKS_PER_NODE=2 sbatch train.sbatch {script}")
    data = ("--data", f"rankscope-{job}")
    assert check_identities(login, 4, *data) == job
    finish(login, job)
    assert [r["state"] for r in login.ranks(*data)] == ["exited"] * 4


def test_mpirun_in_an_allocation(login):
    require(shutil.which("mpirun.openmpi"), "needs Open MPI: run `make interop`")
    command = shlex.join(identify(login, OPEN_MPI))
    job = batch(login, f"mpirun.openmpi --bind-to none {AUTO} {command}")
    assert check_identities(login, 4) == job
    finish(login, job)


@pytest.fixture
def site_wide(hosts, login):
    """The same, where root runs an agent on each node and jobs are not wrapped."""
    login.start("coordinator")
    wait_for(login.key.exists, "the key")
    for node in ("n1", "n2"):
        agent = ["agent", "--all", "--coordinator", "head", "--data", login.dir / node]
        login.spawn(*hosts[node], login.dir / "rankscope", *agent)
    return login


def test_node_agents_tell_tasks_from_the_batch_script_and_count_requeues(site_wide):
    login = site_wide
    job = batch(login, f"srun hostname; srun {shlex.join(identify(login, SLURM))}; true")
    assert check_identities(login, 4) == job
    assert login.shell(f"scontrol requeue {job}").wait(60) == 0
    assert check_identities(login, 4, attempt=1) == job
    finish(login, job)


def test_a_smaller_step_does_not_inherit_the_ranks_of_the_one_before(site_wide):
    login = site_wide
    command = shlex.join(identify(login, SLURM))
    job = batch(login, f"srun {command}; rm done; srun -n2 --ntasks-per-node=1 {command}")
    assert check_identities(login, 4) == job
    (login.dir / "done").touch()
    assert check_identities(login, 2) == job
    assert [rank["rank"] for rank in login.ranks()] == [0, 1]
    finish(login, job)


@pytest.mark.full
def test_node_agents_under_srun_torchrun_with_no_run_id(site_wide):
    login = site_wide
    torchrun = f"{Path(peer('torch', 'torchrun')).resolve()} --nnodes 2 --nproc-per-node 2"
    meet = "--rdzv-backend c10d --rdzv-endpoint n1:29501"
    script = shlex.join(identify(login, TORCHRUN)[1:])
    job = batch(login, f"srun -n2 --ntasks-per-node=1 {torchrun} {meet} {script}")
    assert check_identities(login, 4) == job
    finish(login, job)


HANGS_AT_FIRST = """
    import os, time

    def load_batch():
        os.read(os.pipe()[0], 1)

    def barrier():
        os.read(os.pipe()[0], 1)

    while not os.path.exists("done" if os.environ.get("SLURM_RESTART_COUNT") else "hang"):
        sum(range(20000))
        time.sleep(0.01)
    if not os.environ.get("SLURM_RESTART_COUNT"):
        load_batch() if os.environ["SLURM_PROCID"] == "3" else barrier()
"""


def slurm_says(hosts, *command):
    return subprocess.check_output([*hosts["head"], *command], text=True).strip()


@pytest.mark.full
def test_a_hang_requeues_its_job_and_the_next_attempt_finishes(hosts, login):
    shutil.copy(ROOT / "deploy/slurm/requeue.sh", login.dir)
    run = "rankscope run --coordinator auto --stall-after 3s --on-incident ./requeue.sh --"
    job = batch(login, f"srun {run} python3 {login.script(HANGS_AT_FIRST)}")
    login.wait_for_ranks(4, samples=1)
    (login.dir / "hang").touch()
    wait_for(lambda: [rank["attempt"] for rank in login.ranks()] == [1] * 4, "the requeue", 180)
    finish(login, job)

    assert "Restarts=1 " in slurm_says(hosts, "scontrol", "show", "job", job)
    assert [(r["attempt"], r["exit_status"]) for r in login.ranks()] == [(1, 0)] * 4
    (incident,) = login.json("incidents")["incidents"]
    keys = ("job", "attempt", "verdict", "culprit_ranks", "hosts")
    assert [incident[key] for key in keys] == [job, 0, "hang", "3", ["n2"]]
    report = (login.dir / f"incident-{job}-{incident['incident_id']}.html").read_text()
    assert "taken when the incident began" in report and "<li>load_batch" in report


def test_only_a_hardware_fault_drains_a_node_and_only_the_one_named(hosts):
    def drained_after(cause, names):
        variables = {"ID": "0123456789ab", "CAUSE": cause, "HOSTS": names}
        env = [f"RANKSCOPE_INCIDENT_{name}={value}" for name, value in variables.items()]
        subprocess.run([*hosts["head"], "env", *env, ROOT / "deploy/slurm/drain.sh"], check=False)
        return slurm_says(hosts, "sinfo", "-hNR", "-o%N %E")

    for cause, names in [("blocked", "n1"), ("", "n1"), ("hardware", "n1,n2,n3")]:
        assert drained_after(cause, names) == ""
    for names in ["", "ALL", "n[1-2]", "n1 n2", "n1\nn2", "*"]:
        assert drained_after("hardware", names) == ""
    try:
        drained = drained_after("hardware", "n2.example.org")
    finally:
        subprocess.run([*hosts["head"], "scontrol", "update", "NodeName=n2", "State=UNDRAIN"])
    assert drained == "n2 rankscope: hardware, incident 0123456789ab"
