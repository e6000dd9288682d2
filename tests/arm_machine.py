"""Debian for arm64 in a virtual machine, whose agents report to the lab's coordinator."""

import lzma
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from harness import PEERS, PYTHON, require, wait_for

SYSROOT = PEERS / "arm64"
PATIENCE_S = 900  # Emulation is slow, and more so on a busy machine.
# The guest has no network but this address, which qemu joins to the coordinator on loopback.
COORDINATOR = "10.0.2.100:7420"
LIBRARIES = "/usr/lib/aarch64-linux-gnu"
INIT = f"""#!/bin/busybox sh
/bin/busybox mkdir -p /busybox /proc /sys /dev /tmp; /bin/busybox --install -s /busybox
export PATH=/site/bin:/usr/bin:/busybox HOME=/tmp PYTHONPATH=/site PYTHONUNBUFFERED=1
export LD_LIBRARY_PATH=$(echo {LIBRARIES}/blas {LIBRARIES}/lapack {LIBRARIES}/openblas-* | tr ' ' :)
export RANKSCOPE_KEY=/key RANKSCOPE_COORDINATOR={COORDINATOR} RANKSCOPE_BPF_LOG=1
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
mkdir /dev/shm; mount -t tmpfs none /dev/shm
for module in /modules/*; do insmod $module; done
hostname arm; echo 127.0.0.1 localhost arm >/etc/hosts
ip link set lo up; ip link set eth0 up; ip address add 10.0.2.15/24 dev eth0
date -s @{{now}}; stty -echo; cd /tmp
echo "booted $(uname -rm)"
cat | sh
"""
MODULES = ("virtio_ring", "virtio", "virtio_mmio", "failover", "net_failover", "virtio_net")
LEFT_OUT = "boot usr/lib/modules usr/lib/gcc usr/lib/llvm* usr/include usr/share/doc usr/share/man"


class ArmMachine:
    def __init__(self, lab, root, wheel):
        tools = all(map(shutil.which, ("qemu-system-aarch64", "busybox", "cpio")))
        require(tools and root.exists(), f"needs qemu, busybox, cpio and {root.name}")
        self.lab, self.root, self.files = lab, root, lab.dir / "guest"
        (self.files / "modules").mkdir(parents=True)
        for i, name in enumerate(MODULES):
            for module in root.glob(f"usr/lib/modules/*/kernel/**/{name}.ko*"):
                read = lzma.open if module.suffix == ".xz" else open
                with read(module, "rb") as content:
                    (self.files / "modules" / f"{i}.ko").write_bytes(content.read())
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-compile"]
        pip += ["--platform=manylinux_2_28_aarch64", "--only-binary=:all:"]
        subprocess.run([*pip, "--target", self.files / "site", wheel], check=True)

    def compile(self, source, *flags):
        """Build a C file as /NAME in the guest."""
        compiler = ["aarch64-linux-gnu-gcc", f"--sysroot={SYSROOT}", "-O2", "-pthread", *flags]
        subprocess.run([*compiler, source, "-o", self.files / Path(source).stem], check=True)

    def boot(self, memory_mb=1024):
        """Start it with the files in `files`, and the lab's key."""
        shutil.copy(self.lab.key, self.files / "key")
        (self.files / "init").write_text(INIT.format(now=int(time.time())))
        (self.files / "init").chmod(0o755)
        initrd = self.lab.dir / "initrd"
        prune = " -o ".join(f"-path './{path}'" for path in LEFT_OUT.split())
        pack = f"find . \\( {prune} -o -name '*.a' \\) -prune -o -print | cpio --quiet -o -H newc"
        with initrd.open("wb") as out:
            for folder in (self.root, self.files):
                subprocess.run(pack, shell=True, cwd=folder, stdout=out, check=True)
        # With pauth-impdef, return addresses are signed by a hash that is cheap to emulate.
        machine = "-machine virt -accel tcg -cpu max,pauth-impdef=on,sve=off -smp 1 -no-reboot"
        machine += f" -m {memory_mb} -nodefaults -display none -serial stdio"
        host, port = self.lab.address.split(":")
        network = f"user,id=net,restrict=on,guestfwd=tcp:{COORDINATOR}-cmd:busybox nc {host} {port}"
        (kernel,) = self.root.glob("boot/vmlinuz-*")
        self.console = self.lab.spawn(
            *("qemu-system-aarch64", *machine.split(), "-kernel", kernel, "-initrd", initrd),
            *("-netdev", network, "-device", "virtio-net-device,netdev=net"),
            *("-append", "console=ttyAMA0 quiet panic=-1 cryptomgr.notests rootfstype=ramfs"),
            stdin=subprocess.PIPE,
        )
        self.wait_for(lambda: "booted" in self.console.out, "the guest to boot")

    def type(self, command):
        os.write(self.console.stdin.fileno(), f"{command}\n".encode())

    def run(self, job, sampler, command, stall_after="2s"):
        """Start a job in the background. Samples cost so much here that they need no budget."""
        flags = f"--job {job} --sampler {sampler} --cpu-budget 1000 --hz 19"
        flags += f" --stall-after {stall_after}"
        self.type(f"rankscope run {flags} -- {command} </dev/null & job=$!")

    def stop(self):
        self.type("kill $job; wait $job")

    def wait_for(self, condition, what):
        def arrived():
            assert self.console.poll() is None, self.console.out[-4000:]
            return condition() or time.sleep(0.5)

        return wait_for(arrived, what, PATIENCE_S)


def precompile(root):
    """No package's scripts were run, and compiling Python under emulation takes minutes."""
    folders = [path for path in root.glob("usr/lib/python3*") if not (path / ".compiled").exists()]
    for folder in folders:
        subprocess.run([PYTHON, "-m", "compileall", "-qq", "-x", "/tests?/", folder], check=False)
        (folder / ".compiled").touch()
