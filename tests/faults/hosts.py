"""Hosts to break: each has its own network and mount namespaces, a small disk and a clock.

    host ──veth──▶ fast ◀── hub, where the coordinator runs
         └─or──▶ slow ──wirefilter──▶ fast

A namespace lasts as long as its processes, so nothing outlives the test.
"""

import contextlib
import errno
import glob
import shutil
import subprocess
from pathlib import Path

from harness import require, wait_for

HUB_ADDRESS = "192.0.2.1"
FAKETIME = "/usr/lib/*/faketime/libfaketimeMT.so.1"


def require_tools():
    for tool in ("ip", "nft", "nsenter", "unshare", "vde_switch", "wirefilter"):
        require(shutil.which(tool), f"needs {tool}: run `make setup`")
    require(glob.glob(FAKETIME), "needs libfaketime: run `make setup`")


class Machine:
    def __init__(self, lab, name, disk_bytes):
        self.lab, self.name = lab, name
        self.disk = lab.dir / name
        self.disk.mkdir()
        script = (
            f"mount -t tmpfs -o size={disk_bytes} disk {self.disk} && ip link set lo up"
            " && echo ready && exec sleep infinity"
        )
        self.holder = lab.spawn("unshare", "--net", "--mount", "sh", "-c", script)
        self.holder.wait_for_output("ready")
        self.enter = ["nsenter", "--target", str(self.holder.pid), "--net", "--mount"]
        self.disk_from_outside = Path(f"/proc/{self.holder.pid}/root{self.disk}")

    def sh(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True, stdin=subprocess.DEVNULL)

    def spawn(self, *argv):
        return self.lab.spawn(*self.enter, *argv)

    def fill_disk(self):
        with open(self.disk_from_outside / "filler", "ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC

    def free_disk(self):
        with contextlib.suppress(FileNotFoundError):
            (self.disk_from_outside / "filler").unlink()


class Hub(Machine):
    def __init__(self, lab):
        super().__init__(lab, "hub", 64 << 20)
        self.sh(f"""
            for bridge in fast slow; do ip link add $bridge up type bridge; done
            ip link set fast address 02:00:00:00:00:01
            ip address add {HUB_ADDRESS}/24 dev fast
            ip tuntap add near mode tap && ip link set near master slow up
            ip tuntap add far mode tap && ip link set far master fast up
        """)
        switch = lab.dir / "switch"
        hold_input = ("sh", "-c", 'sleep infinity | "$@"', "sh")
        self.spawn(*hold_input, "vde_switch", "--hub", "--tap", "near", "--sock", switch)
        wait_for((switch / "ctl").exists, "vde_switch")
        self.spawn(*hold_input, "wirefilter", "-v", f"{switch}:tap://far", "-d", "100+50")


class Host(Machine):
    def __init__(self, lab, hub, number):
        super().__init__(lab, f"n{number}", 4 << 20)
        self.hub = hub
        hub.sh(f"""
            ip link add {self.name} up master fast type veth peer name eth netns {self.holder.pid}
        """)
        self.sh(f"""
            ip address add 192.0.2.{10 + number}/24 dev eth && ip link set eth up
            nft add table inet faults
            nft add chain inet faults inward '{{ type filter hook input priority 0; }}'
        """)
        self.clock = lab.dir / f"{self.name}.clock"
        self.skew("+0")

    def partition(self, both_ways):
        """One way, what the host sends still arrives, so batches are stored but not confirmed."""
        self.sh("nft add rule inet faults inward drop")
        if both_ways:
            self.hub.sh(f"ip link set {self.name} nomaster")

    def delay(self):
        self.hub.sh(f"ip link set {self.name} master slow")

    def mend_network(self):
        self.sh("nft flush chain inet faults inward")
        self.hub.sh(f"ip link set {self.name} master fast")

    def skew(self, offset):
        """Moves the wall clock of the processes from spawn_with_clock, at once."""
        draft = self.clock.with_suffix(".draft")
        draft.write_text(f"{offset}\n")
        draft.rename(self.clock)

    def spawn_with_clock(self, *argv):
        return self.spawn(
            *("env", f"LD_PRELOAD={glob.glob(FAKETIME)[0]}", "DONT_FAKE_MONOTONIC=1"),
            *("FAKETIME_NO_CACHE=1", "NO_FAKE_STAT=1", f"FAKETIME_TIMESTAMP_FILE={self.clock}"),
            *argv,
        )
