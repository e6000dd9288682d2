"""A sample takes what is unchanged from earlier ones, and must come out as if it had not."""

import signal
from pathlib import Path

from harness import PYTHON, require_root, wait_for
from reuse_checks import (
    CHECKING,
    check_callers_match,
    check_generated_look_alikes,
    check_look_alikes,
    look_alikes,
    reuse_report,
    run_look_alikes,
)
from stacks import job, wait_for_stack


def test_a_wait_is_never_shown_under_the_callers_of_the_wait_before(lab):
    check_look_alikes(lab, PYTHON)


def test_a_wait_is_never_shown_under_the_function_that_had_its_callers_address(lab):
    check_generated_look_alikes(lab, PYTHON)


def test_a_sample_is_never_completed_from_one_that_a_full_ring_lost(lab):
    process = lab.spawn(*look_alikes(lab, PYTHON, 100_000))
    lab.coordinator()
    agent = lab.agent("--pid", process.pid, "--sampler", "bpf", "--hz", 4999)
    wait_for_stack(lab, "python_0", "leaf_0")

    def compute(seconds):
        def used():
            return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9

        until = used() + seconds
        wait_for(lambda: used() > until, "the job to compute")

    # With up to four CPUs, the ring holds under half a second of these samples.
    for _ in range(8):
        agent.send_signal(signal.SIGSTOP)
        compute(0.5)
        agent.send_signal(signal.SIGCONT)
        compute(0.1)
    assert agent.stop() == 0
    check_callers_match(lab)


def test_spinning_samples_are_mostly_reused_and_equal_their_whole_captures(lab):
    report = reuse_report(run_look_alikes(lab, PYTHON, env=CHECKING).stderr)
    assert report.checked >= 800
    assert report.partial >= report.checked / 4
    assert report.reused >= report.checked / 2
    assert report.differing == 0


def test_samples_of_busy_threads_equal_their_whole_captures(lab):
    require_root("the bpf sampler")
    command = [PYTHON, job(lab, "call_graph.py"), 1.5]
    ran = lab.run("run", "--sampler", "bpf", "--hz", 999, "--", *command, env=CHECKING)
    report = reuse_report(ran.stderr)
    assert report.reused > 0
    assert report.differing == 0
