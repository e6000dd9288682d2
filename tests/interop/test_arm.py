"""The aarch64 wheel on Debian's arm64 kernel, under qemu, with a coordinator on this machine."""

import json
import os
import re

import pytest
from arm_machine import ArmMachine, precompile
from harness import PEERS, PYTHON, ROOT, parse_folded, rank_env
from packages import BUILD, package
from stacks import JOBS, functions, in_order, names, total

THREADS = """
import rankscope, threading, time
def wait_for_data(): time.sleep(3600)
def load(): wait_for_data()
def spin():
    while True: sum(range(100))
rankscope.counter("tokens").add(2)
threading.Thread(target=load, name="loader").start()
threading.Thread(target=spin).start()
"""
RAISES = """
import os, time
def check(): raise ValueError("no such shard")
while not os.path.exists("cue"): time.sleep(0.1)
check()
"""
TRAINER = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(
    torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1)))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
def forward(): return model(torch.randn(16, 32)).square().mean()
def train_step():
    optimizer.zero_grad()
    forward().backward()
    optimizer.step()
def train():
    while True: train_step()
train()
"""


@pytest.fixture(scope="module")
def wheel():
    quickly = (f"-j{os.cpu_count()}", f"ARM_BUILD={BUILD}/aarch64-O0", "CFLAGS=-O0")
    return os.environ.get("TEST_ARM_WHEEL") or package("arm-wheel", *quickly)


@pytest.fixture
def machine(lab, wheel, request):
    root = PEERS / getattr(request, "param", "arm64-guest")
    made = ArmMachine(lab, root, wheel)
    precompile(root)
    lab.coordinator()
    yield made
    print(made.console.out[-6000:])


def ask(lab, command, job, *flags):
    """A command's answer about a job, which is empty until the coordinator knows the job."""
    return json.loads(lab.run(command, "--job", job, "--json", *flags, status=None).stdout or "{}")


def profile(lab, job, kind="cpu", *more):
    flags = ("--job", job, "--type", kind, "--format", "folded", *more)
    return parse_folded(lab.run("profile", *flags, status=None).stdout)


def wait_for_thread(machine, job, *wanted):
    """A dumped thread that has these functions, in this order."""

    def found():
        dumps = ask(machine.lab, "dump", job, "--plumbing").get("dumps", [])
        threads = [thread for dump in dumps for thread in dump["stack_traces"]]
        return next((thread for thread in threads if in_order(wanted, names(thread))), None)

    return machine.wait_for(found, f"{job} to have a thread in {wanted}")


def whole_share(stacks):
    cut = sum(value for stack, value in stacks.items() if "[truncated]" in stack)
    return 1 - cut / sum(stacks.values())


def check_demo(machine, sampler):
    job = f"demo-{sampler}"
    machine.run(job, sampler, "python3 /demo.py")

    def hung_in_read():
        verdict = ask(machine.lab, "why", job)
        return verdict.get("verdict") == "hang" and "read() on pipe" in verdict["text"] and verdict

    (culprit,) = machine.wait_for(hung_in_read, "the demo's verdict")["culprits"]
    assert (culprit["rank"], culprit["frame"]["name"]) == (2, "load_batch")
    machine.stop()


def check_signed_frames(machine, sampler):
    job = f"signed-{sampler}"
    machine.run(job, sampler, "/arm_frames")
    # The proc sampler has no link register, so it cannot name the caller of `syscall`.
    caller = ["wait_in_leaf"] if sampler == "bpf" else []
    asleep = wait_for_thread(machine, job, "sleep_thread", "grow_stack", *caller, "syscall")
    in_handler = wait_for_thread(machine, job, "signal_thread", "on_signal", "pause")
    assert "[truncated]" not in names(asleep) + names(in_handler)
    if sampler == "bpf":
        machine.wait_for(lambda: total(profile(machine.lab, job), "spin") >= 60, "samples")
        stacks = profile(machine.lab, job)
        stacks = {s: n for s, n in stacks.items() if re.search("spin|generated", str(s))}
        assert total(stacks, "_start", "main", "spin") == sum(stacks.values())
    else:
        wait_for_thread(machine, job, "_start", "main", "spin")
    machine.stop()


def check_python_threads(machine, sampler):
    job = f"threads-{sampler}"
    machine.run(job, sampler, "python3 /threads.py")
    thread = wait_for_thread(machine, job, "_PyEval_EvalFrameDefault", "load", "wait_for_data")
    assert "[truncated]" not in names(thread)
    machine.wait_for(lambda: total(profile(machine.lab, job), "run", "spin"), "a Python sample")

    def tokens():
        return [c["value"] for c in ask(machine.lab, "metrics", job).get("counters", [])]

    assert machine.wait_for(tokens, "the client's counter") == [2]
    machine.stop()


def boot_with_jobs(machine):
    demo = (ROOT / "examples/demo.py").read_text()
    demo = re.sub(r"STEPS_BEFORE_HANG = \d+", "STEPS_BEFORE_HANG = 1", demo)
    demo = re.sub(r"WATCHDOG_SECONDS = \d+", "WATCHDOG_SECONDS = 3600", demo)
    for name, source in {"demo.py": demo, "threads.py": THREADS, "raises.py": RAISES}.items():
        (machine.files / name).write_text(source)
    flags = ("-mbranch-protection=standard", "-fno-optimize-sibling-calls", "-fno-ipa-cp")
    machine.compile(JOBS / "arm_frames.c", *flags)
    machine.boot()


def test_arm_unwinds_signed_frames_and_finds_pythons_threads(machine):
    boot_with_jobs(machine)
    check_signed_frames(machine, "bpf")
    check_python_threads(machine, "bpf")
    assert "libbpf:" not in machine.console.out


@pytest.mark.full
@pytest.mark.parametrize("machine", ["arm64-guest", "arm64-16k"], indirect=True)
def test_both_samplers_on_arm_beside_an_agent_on_this_machine(machine, lab):
    boot_with_jobs(machine)
    machine.type("echo signs: $(grep -o -m1 paca /proc/cpuinfo).")
    for sampler in ("bpf", "proc"):
        check_signed_frames(machine, sampler)
        check_python_threads(machine, sampler)
        check_demo(machine, sampler)
    assert "signs: paca." in machine.console.out

    # Both ranks only sleep, and a hang that was found first would remain the verdict.
    run = ("run", "--coordinator", lab.address, "--job", "mixed", "--host", "x86")
    sleeper = (PYTHON, "-c", "import time; time.sleep(3600)")
    lab.start(*run, "--stall-after", "1h", "--", *sleeper, env=rank_env(0, 2))
    machine.run("mixed", "bpf", "env RANK=1 WORLD_SIZE=2 python3 /raises.py", stall_after="1h")
    machine.wait_for(
        lambda: total(profile(lab, "mixed", "wall"), "<module>", "do_el0_svc_[k]"), "it"
    )
    assert [rank["host"] for rank in lab.wait_for_ranks(2, "--job", "mixed")] == ["x86", "arm"]
    machine.type("touch cue")
    machine.wait_for(
        lambda: "ValueError: no such shard" in ask(lab, "why", "mixed").get("text", ""),
        "the exception",
    )


@pytest.mark.full
@pytest.mark.parametrize("machine", ["arm64-torch"], indirect=True)
def test_pytorchs_stacks_reach_their_root_with_python_in_order(machine, lab):
    (machine.files / "train.py").write_text(TRAINER)
    machine.boot(memory_mb=4096)
    ranks = "for r in 0 1; do RANK=$r python3 /train.py & done; wait"
    env = "WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 OMP_NUM_THREADS=1"
    machine.run("torch", "bpf", f"env {env} sh -c '{ranks}'")
    machine.wait_for(lambda: total(profile(lab, "torch"), "train_step") >= 500, "500 samples")
    for kind in ("cpu", "off_cpu"):
        stacks = profile(lab, "torch", kind, "--plumbing")
        print(f"{kind}: {whole_share(stacks):.2%} of {sum(stacks.values())} reach their root")
        assert whole_share(stacks) >= 0.99, [s for s in stacks if "[truncated]" in s][:5]
        steps = {stack: n for stack, n in stacks.items() if "train_step" in functions(stack)}
        in_place = total(
            steps, "_start", "_PyEval_EvalFrameDefault", "<module>", "train", "train_step"
        )
        assert in_place >= 0.99 * sum(steps.values())
    assert total(profile(lab, "torch"), "train_step", "forward", "_call_impl", "at::native::linear")
