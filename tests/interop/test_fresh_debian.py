"""The README, the package and the container image, on a Debian that has nothing else."""

import json
import re
import shutil
import subprocess

import pytest
from clients import client_env
from fresh_debian import FreshDebian
from harness import PEERS, ROOT, require
from packages import package
from stacks import JOBS, names

pytestmark = pytest.mark.full

CHECK_UNIT = """
[Unit]
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
Type=oneshot
ExecStart=/check
StandardOutput=file:/dev/ttyS0
"""
TRAINER = """
import rankscope, threading, time
def load_batch(): time.sleep(3600)
def train_step(): sum(range(50_000)); time.sleep(0.2)
threading.Thread(target=load_batch).start()
while True:
    train_step()
    rankscope.step()
"""


@pytest.fixture
def debian(tmp_path, request):
    yield FreshDebian(tmp_path / "root", getattr(request, "param", "debian"))
    shutil.rmtree(tmp_path)


def clone_as_user(debian):
    debian.install("git make sudo")
    debian.write("/etc/sudoers.d/user", "user ALL=(ALL) NOPASSWD: ALL\n")
    origin = debian.path("/srv/rankscope.git")
    subprocess.run(["git", "clone", "-q", "--bare", "--depth=1", ROOT.as_uri(), origin], check=True)
    debian.run("useradd -m user && chown -R user /srv/rankscope.git")
    debian.run("git clone -q file:///srv/rankscope.git", "user")


@pytest.mark.parametrize("debian", ["debian-13"], indirect=True)
def test_debian_13_builds_it_without_a_warning_and_each_sampler_works(debian):
    clone_as_user(debian)
    build = "cd rankscope && mk/packages.sh build && make -j$(nproc) WERROR=-Werror all deb"
    debian.run(f"{build} && sudo apt-get install -y -qq ./build/rankscope_*.deb", "user")
    assert "load_batch (demo.py:" in debian.run("cd rankscope && make demo", "user")
    demo = "python3 /home/user/rankscope/examples/demo.py"
    verdict = debian.run(
        f"rankscope run --sampler bpf --stall-after 2s -- {demo}; rankscope why || true"
    )
    assert "load_batch (demo.py:" in verdict


def test_a_newcomer_can_follow_the_readme(debian):
    clone_as_user(debian)
    demo = debian.run("cd rankscope && make setup demo", "user")
    assert re.search(r"demo\.py:\d+", demo)
    debian.run("cd rankscope && make -j$(nproc) setup unit-programs", "user")
    debian.run("cd rankscope && make e2e PYTEST_FLAGS=--setup-plan", "user")
    debian.run(
        "cd rankscope && make deb dist && sudo make install && cd && rankscope doctor", "user"
    )
    debian.run("cd rankscope && .tools/bin/pytest tests/interop/test_docs.py", "user")
    client = "venv/bin/pip install -q /usr/local/share/rankscope/client.tar.gz"
    debian.run(f"python3 -m venv venv && {client} && venv/bin/python -c 'import rankscope'", "user")


def boot(debian, folder):
    """Start the root in a virtual machine with no network, and return what its console showed."""
    kernel = PEERS / "kernel-6.1" / "vmlinuz"
    require(shutil.which("qemu-system-x86_64") and kernel.exists(), "needs qemu and Linux 6.1")
    disk = folder / "disk"
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", debian.dir, disk, "2G"], check=True)
    machine = "-accel tcg -cpu max -smp 1 -m 1024 -nodefaults -display none -serial stdio -nic none"
    machine += f" -drive file={disk},format=raw,if=none,id=root,cache=unsafe"
    machine += " -device nvme,drive=root,serial=1"
    start = "root=/dev/nvme0n1 rw init=/lib/systemd/systemd systemd.unit=check.service"
    command = ["qemu-system-x86_64", *machine.split(), "-no-reboot"]
    command += ["-kernel", kernel, "-append", f"console=ttyS0 quiet panic=-1 {start}"]
    return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, timeout=1800)


def test_the_package_and_its_units_under_a_real_systemd(debian, lab, tmp_path):
    debian.install(f"systemd python3 {debian.add(package('deb'), '/rankscope.deb')}")
    debian.add(JOBS / "systemd_site.sh", "/check")
    debian.write("/etc/systemd/system/check.service", CHECK_UNIT)
    debian.write("/home/user/train.py", TRAINER)
    shutil.copytree(client_env(lab)["PYTHONPATH"], debian.path("/home/user/packages"))
    debian.run("useradd user && chown -R user /home/user && chmod 700 /home/user")
    debian.run("systemd-machine-id-setup && rm /usr/sbin/policy-rc.d")
    console = boot(debian, tmp_path)
    print(console)
    found = {
        k: json.loads(v) for k, v in re.findall(r'^([a-z_]+) ([{"].*)$', console, re.MULTILINE)
    }

    def sampler(when):
        (agent,) = [agent for agent in found[when]["agents"] if agent["connected"]]
        return agent["sampler"]

    assert found["enabled"] == "disabled"
    # Debian's kernels start with kernel.perf_event_paranoid at 3.
    assert [sampler(w) for w in ("default", "with_sys_admin", "upgraded")] == ["proc", "bpf", "bpf"]
    assert [agent["hz"] for agent in found["upgraded"]["agents"]] == [19]
    (job,) = found["upgraded"]["jobs"]
    assert (job["job"], len(job["ranks"])) == ("4711", 1)
    assert job["ranks"][0]["step"] > found["default"]["jobs"][0]["ranks"][0]["step"] > 0
    (dump,) = found["dump"]["dumps"]
    (loader,) = [thread for thread in dump["stack_traces"] if "load_batch" in names(thread)]
    assert "hrtimer_nanosleep" in names(loader, "kernel")
    assert found["query"]["rows"][0]["stacks"] > 0
    assert found["removed"] == "inactive"


def test_the_containerfile_builds_an_image_that_runs(debian, tmp_path):
    require(shutil.which("buildah"), "needs buildah: run `make interop-full`")
    storage = [f"--root={tmp_path}/images", f"--runroot={tmp_path}/run", "--storage-driver=overlay"]

    def buildah(*arguments):
        command = ["unshare", "--mount", "buildah", *storage, *arguments]
        return subprocess.check_output(command, text=True, cwd=ROOT).strip()

    # The bare root stands in for the base image, so that no registry is asked.
    scratch = buildah("from", "scratch")
    buildah("add", scratch, debian.dir, "/")
    env = {**debian.env, "CFLAGS": "-O0"}
    buildah("config", *(f"--env={name}={value}" for name, value in env.items()), scratch)
    buildah("commit", "--quiet", "--rm", scratch, "localhost/base")
    build = "--isolation=chroot --pull-never --build-arg=BASE=localhost/base -t localhost/rankscope"
    buildah("build", *build.split(), "-f", "deploy/Containerfile", ".")

    container = buildah("from", "--pull-never", "localhost/rankscope")
    job = "rankscope run --listen 127.0.0.1:0 -- sleep 2 && rankscope status --json"
    status = json.loads(buildah("run", "--isolation=chroot", container, "sh", "-c", job))
    buildah("rm", container)
    assert [rank["exit_status"] for rank in status["jobs"][0]["ranks"]] == [0]
