import os
import tempfile
from pathlib import Path

import pytest
from harness import NOBODY, UNPRIVILEGED, Lab, require_root

pytest.register_assert_rewrite("python_checks")


def open_lab(unprivileged):
    user = NOBODY if unprivileged and os.geteuid() == 0 else None
    # pytest's own tmp_path lies in a folder that only its owner can enter.
    with tempfile.TemporaryDirectory(prefix="rankscope-test-") as folder:
        made = Lab(Path(folder), user)
        yield made
        made.close()


@pytest.fixture
def lab():
    """A place to run rankscope as the current user."""
    yield from open_lab(UNPRIVILEGED)


@pytest.fixture
def user_lab():
    """A place to run rankscope and its targets with no privileges."""
    yield from open_lab(True)


@pytest.fixture(params=["bpf", "proc"])
def sampler(request):
    """Each sampler's name in turn."""
    if request.param == "bpf":
        require_root()
    return request.param
