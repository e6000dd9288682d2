"""The units in deploy/systemd. test_fresh_debian.py starts them under a real systemd."""

import json
import shutil
import subprocess

import pytest
from harness import BINARY, NOBODY, PEERS, require, require_root
from packages import UNITS, make, unit_setting
from stacks import compile_c, names, start_python

CAPABILITIES = unit_setting("agent", "AmbientCapabilities")
AGENT_USER = NOBODY - 1
NEEDED_FOR = {
    "CAP_BPF": "BPF",
    "CAP_PERFMON": "BPF",
    "CAP_SYS_PTRACE": "python frames",
    "CAP_DAC_READ_SEARCH": "native frames",
}
SLEEPER = """
    import ctypes
    def load_batch():
        library = ctypes.CDLL("./private.so")
        print("ready")
        library.load()
    load_batch()
"""
# The first name is only in the file, which lies in a folder that its owner alone can enter.
PRIVATE = """
    __attribute__((noinline)) static void wait_for_data(void) { sleep(600); }
    void load(void) { wait_for_data(); }
"""


def analyze(*arguments):
    way_in = []
    if not shutil.which("systemd-analyze"):
        require((PEERS / "systemd").exists(), "needs systemd-analyze: run `make interop`")
        require_root("the unpacked systemd")
        overlay = 'mount -t overlay -o "lowerdir=$0/usr:$0:/usr" none /usr && exec "$@"'
        way_in = ["unshare", "--mount", "sh", "-c", overlay, (PEERS / "systemd").resolve()]
    return subprocess.run([*way_in, "systemd-analyze", *arguments], capture_output=True, text=True)


def test_systemd_finds_no_fault_in_the_installed_units(tmp_path):
    make("install", f"PREFIX={tmp_path}")
    units = sorted((tmp_path / "lib/systemd/system").iterdir())
    assert len(units) == 2
    verdict = analyze("verify", "--man=no", *units)
    assert (verdict.returncode, "rankscope" in verdict.stderr) == (0, False), verdict.stderr


@pytest.mark.parametrize(("unit", "exposure"), [("agent", 30), ("coordinator", 15)])
def test_the_units_stay_hardened(unit, exposure):
    path = UNITS / f"rankscope-{unit}.service"
    verdict = analyze("security", "--offline=yes", f"--threshold={exposure}", path)
    assert verdict.returncode == 0, verdict.stdout + verdict.stderr


def abilities(user_lab, lab, capabilities):
    """What rankscope can do to another user's rank, as a third user with these capabilities."""
    compile_c(user_lab, PRIVATE, "private.so", "-shared", "-fPIC", "-include", "unistd.h")
    rank = start_python(user_lab, SLEEPER)
    lab.dir.chmod(0o777)
    kept = ",".join(["-all", *(f"+{name[4:].lower()}" for name in capabilities)])
    confine = [f"--{option}={kept}" for option in ("bounding-set", "inh-caps", "ambient-caps")]
    user = [f"--reuid={AGENT_USER}", f"--regid={AGENT_USER}", "--clear-groups", "--no-new-privs"]
    lab.binary = "setpriv"
    confined = [*user, *confine, shutil.copy(BINARY, lab.dir)]

    bpf = lab.run(*confined, "doctor", "--sampler", "bpf", status=None).returncode == 0
    answer = lab.run(*confined, "dump", "--pid", rank.pid, "--json", status=None).stdout
    dumps = json.loads(answer)["dumps"] if answer else []
    threads = [thread for dump in dumps for thread in dump["stack_traces"]]
    return {
        "BPF": bpf,
        "python frames": any("load_batch" in names(t, "python") for t in threads),
        "native frames": any("wait_for_data" in names(t, "native") for t in threads),
        "kernel frames": any("nanosleep" in "".join(names(t, "kernel")) for t in threads),
    }


def test_the_agents_capabilities_are_enough(user_lab, lab):
    require_root("another user's processes")
    assert unit_setting("agent", "CapabilityBoundingSet") == CAPABILITIES
    found = abilities(user_lab, lab, CAPABILITIES)
    assert all(found.values()), found


@pytest.mark.parametrize("dropped", CAPABILITIES)
def test_each_capability_is_needed(user_lab, lab, dropped):
    require_root("another user's processes")
    found = abilities(user_lab, lab, [name for name in CAPABILITIES if name != dropped])
    assert not found[NEEDED_FOR[dropped]], found
