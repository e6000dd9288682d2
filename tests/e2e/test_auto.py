"""`run --coordinator auto` on three nodes, each of which is a loopback address."""

import subprocess

import pytest
from harness import PYTHON, TIMEOUT, free_port, wait_for

UNTIL_TOLD = "import sys; sys.stdin.read()"


def start_node(lab, node, port, data, variables):
    return lab.start(
        *("run", "--coordinator", "auto", "--listen", f":{port}", "--http", ":0"),
        *("--host", f"n{node}", "--data", data, "--", PYTHON, "-c", UNTIL_TOLD),
        env=variables(node),
        stdin=subprocess.PIPE,
    )


def slurm(node):
    return {
        "SLURM_JOB_ID": "4711",
        "SLURM_STEP_NODELIST": "127.0.0.[2-4]",
        "SLURMD_NODENAME": f"127.0.0.{2 + node}",
        "SLURM_PROCID": str(node),
        "SLURM_NTASKS": "3",
    }


def open_mpi(node):
    return {"PMIX_NAMESPACE": "m", "OMPI_COMM_WORLD_RANK": str(node), "OMPI_COMM_WORLD_SIZE": "3"}


def end(run):
    run.stdin.close()
    assert run.wait(TIMEOUT) == 0


def test_the_first_node_hosts_and_waits_for_the_others_to_deliver(lab):
    port = free_port()
    others = [start_node(lab, node, port, f"local{node}", slurm) for node in (1, 2)]
    others[0].wait_for_output(f"cannot reach the coordinator at 127.0.0.2:{port}")
    first = start_node(lab, 0, port, lab.data, slurm)
    assert [rank["host"] for rank in lab.wait_for_ranks(3)] == ["n0", "n1", "n2"]

    first.stdin.close()
    wait_for(lambda: lab.ranks()[0]["state"] == "exited", "the first rank to end")
    for run in (*others, first):
        end(run)
    assert [rank["exit_status"] for rank in lab.ranks()] == [0, 0, 0]
    assert ["this node hosts" in run.err for run in (first, *others)] == [True, False, False]


@pytest.mark.parametrize("launcher", [slurm, open_mpi])
def test_nodes_that_share_the_folder_carry_on_without_the_first(lab, launcher):
    port = free_port()
    runs = [start_node(lab, node, port, lab.data, launcher) for node in range(3)]
    lab.wait_for_ranks(3)
    (host,) = wait_for(lambda: [run for run in runs if "this node hosts" in run.err])
    host.kill_group()
    runs.remove(host)

    def answering():
        return sum(rank["state"] == "waiting" for rank in lab.ranks()) == 2

    wait_for(answering, "a new coordinator with both agents")
    assert sum("this node hosts" in run.err for run in runs) == 1
    for run in runs:
        run.stdin.close()
    for run in runs:
        end(run)
    assert [rank["state"] for rank in lab.ranks()].count("exited") == 2


def test_auto_with_no_launcher_is_a_run_on_one_host(lab):
    lab.run("run", "--", "true", env={"RANKSCOPE_COORDINATOR": "auto"})
    assert [rank["job"] for rank in lab.ranks()] == ["true"]
    refusal = lab.run("agent", "--coordinator", "auto", "--pid", "1", status=2)
    assert "auto is for `run`" in refusal.stderr
