"""Every supported interpreter, against its own traceback and against py-spy."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest
from harness import PYTHON, ROOT, peer, require_root, wait_for
from python_checks import check_call_graph, check_parked, python_frames, start_parked
from reuse_checks import check_generated_look_alikes, check_look_alikes
from stacks import dump, functions, job, start_python, total, wait_for_stack

VERSIONS = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]
FREE_THREADED = ["3.13t", "3.14t"]
KNOWN_TO_PY_SPY = [*VERSIONS[:-1], "system"]


def interpreter(version):
    return PYTHON if version == "system" else peer(f"python-{version}")


@pytest.mark.parametrize("version", VERSIONS + FREE_THREADED)
def test_frames_equal_the_traceback(lab, sampler, version):
    check_parked(lab, start_parked(lab, interpreter(version)), sampler)


@pytest.mark.parametrize("version", VERSIONS + FREE_THREADED)
def test_busy_threads_give_no_impossible_stack(lab, sampler, version):
    check_call_graph(lab, interpreter(version), sampler, seconds=1.5, hz=999)


@pytest.mark.parametrize("version", VERSIONS + FREE_THREADED)
def test_samples_of_a_deep_stack_equal_the_traceback(lab, version):
    require_root("the bpf sampler")
    script = job(lab, "spins_deep.py")
    process = lab.start("run", "--sampler", "bpf", "--", interpreter(version), script)
    process.wait_for_output("ready")
    expected = json.loads(process.out.rpartition(" ")[0])
    wait_for_stack(lab, "spin")

    def spinning():
        """The first window may end while `spin` still prints."""
        stacks = [functions(f for f in s if re.search(r":\d+\)$", f)) for s in lab.folded()]
        return {tuple(stack) for stack in stacks if stack[-1:] == ["spin"]}

    assert wait_for(spinning, "a sample of the loop") == {tuple(expected)}


@pytest.mark.parametrize("check", [check_look_alikes, check_generated_look_alikes])
@pytest.mark.parametrize("version", VERSIONS + FREE_THREADED)
def test_waits_that_look_alike_keep_their_own_callers(lab, version, check):
    check(lab, interpreter(version))


FREES_CODE = """
    import gc, os, time
    def spin():
        end = time.thread_time() + 0.1
        while time.thread_time() < end:
            pass
    def before():
        while not os.path.exists("go"):
            spin()
    def while_agent_is_stopped(scope, count):
        exec(compile(f"def {'right' * count}(): spin()", "right" * count, "exec"), scope)
        scope.popitem()[1]()
    def after():
        print("freed", flush=True)
        while True:
            spin()
    before()
    while_agent_is_stopped({"spin": spin}, 20)
    gc.collect()
    others = ["wrong" * count for count in [20] * 10000]
    after()
"""


@pytest.mark.parametrize("version", VERSIONS + FREE_THREADED)
def test_freed_code_is_not_named_by_the_strings_that_replace_its_own(lab, version):
    require_root("the bpf sampler")
    process = lab.spawn(interpreter(version), lab.script(FREES_CODE))
    lab.coordinator()
    agent = lab.agent("--pid", process.pid, "--sampler", "bpf")
    wait_for_stack(lab, "before")
    agent.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, agent.pid, os.WSTOPPED)
    (lab.dir / "go").touch()
    process.wait_for_output("freed")
    agent.send_signal(signal.SIGCONT)
    wait_for_stack(lab, "after")
    profile = lab.folded()
    assert total(profile, "while_agent_is_stopped", "spin")
    assert [frame for stack in profile for frame in stack if "wrong" in frame] == []


@pytest.mark.full
@pytest.mark.parametrize("version", ["3.10", "3.12", "3.14t"])
def test_ten_thousand_samples_hold_no_impossible_stack(lab, sampler, version):
    assert check_call_graph(lab, interpreter(version), sampler, seconds=13, hz=999) >= 10_000


def comparable(frames):
    keys = ("name", "filename", "short_filename", "line")
    return [
        ([frame[key] for key in keys], [(v["name"], v["arg"]) for v in frame["locals"]])
        for frame in frames
    ]


@pytest.mark.parametrize("version", KNOWN_TO_PY_SPY)
def test_frames_and_local_names_equal_py_spy(lab, sampler, version):
    require_root("py-spy")
    process = start_parked(lab, interpreter(version))
    ours = dump(lab, process.pid, sampler, "--locals")["stack_traces"]
    command = [peer("torch", "py-spy"), "dump", "--json", "--locals", "--pid", str(process.pid)]
    theirs = json.loads(subprocess.check_output(command))
    assert {t["thread_id"]: comparable(python_frames(t)) for t in ours} == {
        t["thread_id"]: comparable(t["frames"]) for t in theirs
    }


def test_an_array_shows_its_shape_and_dtype(lab, sampler):
    source = """
        import numpy, time
        def hold(batch, line):
            print("ready")
            time.sleep(600)
        hold(numpy.zeros((8, 3), "float32"), numpy.arange(5))
    """
    process = start_python(lab, source, python=peer("torch"))
    main = dump(lab, process.pid, sampler, "--locals")["stack_traces"][0]
    assert [v["repr"] for v in python_frames(main)[0]["locals"]] == [
        "ndarray(shape=(8, 3), dtype=float32)",
        "ndarray(shape=(5,), dtype=int64)",
    ]


@pytest.mark.full
def test_the_table_of_layouts_is_what_the_headers_say():
    script = ROOT / "tools" / "python_layouts.py"
    made = subprocess.check_output([sys.executable, script, *map(interpreter, VERSIONS)], text=True)
    assert made == (ROOT / "probe" / "python" / "layouts.inc").read_text()
