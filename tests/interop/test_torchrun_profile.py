"""Profiles and dumps of real PyTorch DDP on gloo."""

import os
import random
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import free_port, peer, process_state, require_root, wait_for
from reuse_checks import CHECKING, reuse_report
from stacks import dump, functions, in_order, job, names, total

ENV = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
STARTUP = 180


def torchrun(lab, ranks, *args):
    address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    return [
        peer("torch", "torchrun"),
        "--nproc-per-node",
        ranks,
        *address,
        job(lab, "train.py"),
        *args,
    ]


def check_merged_profile(lab):
    merged = lab.folded()
    ranks = lab.ranks()
    assert [rank["rank"] for rank in ranks] == [0, 1, 2, 3]
    added = {}
    for rank in ranks:
        own = lab.folded("--ranks", rank["rank"])
        assert sum(own.values()) == rank["samples"] > 0
        for stack, count in own.items():
            added[stack] = added.get(stack, 0) + count
    assert added == merged

    samples = sum(merged.values())
    print(f"{samples} samples, {total(merged, '[truncated]')} truncated")
    assert total(merged, "[truncated]") <= 0.01 * samples
    assert total(merged, "_start", "train_step", "backward", "torch::autograd::Engine::execute") > 0
    assert any("train_step" in functions(s) and s[-1].endswith("_[k]") for s in merged)
    # Between its fork and its exec, a rank runs the launcher's code.
    launching = [s for s in merged if any("(torchrun:" in frame for frame in s)]
    assert all("_execute_child" in functions(s) for s in launching), "the launcher was sampled"
    assert total(lab.folded("--type", "off_cpu"), "gloo::transport::tcp::Loop::run") > 0


def test_four_ranks_merge_into_one_profile(lab):
    require_root()
    lab.run("run", "--", *torchrun(lab, 4, 4), env=ENV, timeout=STARTUP)
    check_merged_profile(lab)


def test_pytorchs_samples_equal_their_whole_captures(lab):
    require_root()
    command = ["run", "--hz", 499, "--", *torchrun(lab, 2, 4)]
    report = reuse_report(lab.run(*command, env=ENV | CHECKING, timeout=STARTUP).stderr)
    assert min(report.partial, report.reused) > 0
    assert report.differing == 0


@pytest.fixture
def two_hosts():
    """Two network namespaces, joined by a link on which they are 10.99.0.1 and 10.99.0.2."""
    require_root("network namespaces")
    hosts = [f"rankscope-{os.getpid()}-{number}" for number in (1, 2)]
    commands = [f"netns add {host}" for host in hosts]
    commands.append(f"link add net0 netns {hosts[0]} type veth peer name net0 netns {hosts[1]}")
    for number, host in enumerate(hosts, 1):
        commands.append(f"-n {host} address add 10.99.0.{number}/24 dev net0")
        commands += [f"-n {host} link set {device} up" for device in ("lo", "net0")]
    try:
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield [["nsenter", f"--net=/run/netns/{host}"] for host in hosts]
    finally:
        for host in hosts:
            subprocess.run(["ip", "netns", "delete", host], check=False)


def test_two_agents_in_separate_network_namespaces(two_hosts, lab):
    coordinator = lab.spawn(*two_hosts[0], lab.binary, "coordinator")
    coordinator.wait_for_output("listening")
    script = job(lab, "train.py")
    nodes = [
        lab.spawn(
            *(*enter, lab.binary, "run", "--coordinator", "10.99.0.1", "--host", f"n{node}", "--"),
            *(peer("torch", "torchrun"), "--nnodes", 2, "--node-rank", node, "--nproc-per-node", 2),
            *("--master-addr", "10.99.0.1", "--master-port", 29500, script, 4),
            env={**ENV, "GLOO_SOCKET_IFNAME": "net0"},
        )
        for node, enter in enumerate(two_hosts)
    ]
    assert [node.wait(STARTUP) for node in nodes] == [0, 0]
    assert coordinator.stop() == 0
    assert [rank["host"] for rank in lab.ranks()] == ["n0", "n0", "n1", "n1"]
    check_merged_profile(lab)


def test_a_hung_job_is_dumped_in_groups(lab, sampler):
    command = torchrun(lab, 4, 600, 2)
    process = lab.start("run", "--sampler", sampler, "--", *command, env=ENV)
    wait_for(lambda: "hanging" in process.out, "rank 2 to hang", STARTUP)

    def hung():
        answer = lab.json("dump")
        stacks = {found["rank"]: names(found["stack_traces"][0]) for found in answer["dumps"]}
        waiting = [r for r in sorted(stacks) if "c10d::Reducer::finalize_backward" in stacks[r]]
        return waiting == [0, 1, 3] and (answer, stacks)

    answer, stacks = wait_for(hung, "the others to wait for it")
    process.stop()
    assert in_order(["_start", "main", "load_batch", "read"], stacks[2])
    assert answer["groups"][0]["ranks"] == "2"
    for found in answer["dumps"]:
        assert any("gloo" in thread["thread_name"] for thread in found["stack_traces"])
        assert not any("[truncated]" in names(thread) for thread in found["stack_traces"])


def unwound_by_libdw(pid):
    """Each thread's (symbol, library) pairs, innermost first."""
    command = ["eu-stack", "--raw", "--module", "-n", "0", "--pid", str(pid)]
    text = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return {
        int(tid): re.findall(r"^#\d+\s+0x\w+ *(\S*) - (.*)$", frames, re.MULTILINE)
        for tid, frames in re.findall(r"^TID (\d+):\n((?:#.*\n)+)", text, re.MULTILINE)
    }


def test_the_unwinder_agrees_with_libdw(lab):
    require_root()
    env = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", **ENV}
    process = lab.spawn(
        peer("torch"), job(lab, "train.py"), 600, env={**env, "MASTER_PORT": str(free_port())}
    )
    wait_for(lambda: "training" in process.out, "training", STARTUP)
    tasks = Path(f"/proc/{process.pid}/task")

    def cpu_ns():
        return int((tasks / str(process.pid) / "schedstat").read_text().split()[0])

    seeded, torch_frames = random.Random(1), 0
    for stops in range(80):
        if stops >= 8 and torch_frames > 100:
            break
        until = cpu_ns() + seeded.randrange(50_000_000)
        wait_for(lambda until=until: cpu_ns() > until)
        process.send_signal(signal.SIGSTOP)
        wait_for(lambda: all(process_state(int(task.name)) == "T" for task in tasks.iterdir()))
        ours = dump(lab, process.pid, "bpf", "--plumbing")["stack_traces"]
        theirs = unwound_by_libdw(process.pid)
        process.send_signal(signal.SIGCONT)
        for thread in ours:
            frames = [frame for frame in thread["frames"] if frame["kind"] == "native"]
            expected = theirs[thread["os_thread_id"]]
            if not re.fullmatch(r"_start|_*clone3?", expected[-1][0]):
                continue  # libdw stops at code that has no unwind information.
            assert len(frames) == len(expected)
            for frame, (symbol, library) in zip(frames, expected):
                assert Path(frame["module"]).name == Path(library).name or "vdso" in library
                if "libtorch" in library and symbol.startswith("_ZN2at"):
                    assert "at::" in frame["name"]
                torch_frames += "libtorch" in library
    assert torch_frames > 100
