"""A sample takes what is unchanged from earlier ones, and must come out as if it had not."""

from harness import PYTHON, require_root
from reuse_checks import (
    CHECKING,
    check_generated_look_alikes,
    check_look_alikes,
    reuse_report,
    run_look_alikes,
)
from stacks import job


def test_a_wait_is_never_shown_under_the_callers_of_the_wait_before(lab):
    check_look_alikes(lab, PYTHON)


def test_nor_under_a_function_that_had_its_address_before(lab):
    check_generated_look_alikes(lab, PYTHON)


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
