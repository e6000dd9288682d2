"""The Python package, installed with pip in each of the ways that the docs give."""

import shutil
import subprocess

import pytest
from clients import CLIENT, client_env
from harness import peer

JOB = """
    import rankscope
    with rankscope.phase("a"), rankscope.Endpoint("push").call(size=1):
        rankscope.counter("tokens").add(2)
"""


def check_job(lab, python, env):
    lab.run("run", "--", python, "-W", "error", lab.script(JOB), env=env)
    totals = {counter["name"]: counter["value"] for counter in lab.json("metrics")["counters"]}
    assert totals == {"endpoint_call_throughput": 1, "tokens": 2}


def shell(command, cwd):
    subprocess.run(command, shell=True, check=True, cwd=cwd)


@pytest.mark.parametrize(
    "way", ["git", *(pytest.param(w, marks=pytest.mark.full) for w in ("folder", "sdist", "wheel"))]
)
def test_pip_installs_a_typed_package(lab, way):
    python = peer("torch")  # It has setuptools, so that no network is needed.
    pip, offline = f"{python} -m pip -q", "--no-index --no-build-isolation --no-cache-dir"
    ignored = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
    shutil.copytree(CLIENT, lab.dir / "repo" / "client", ignore=ignored)
    source = "./repo/client"
    if way == "git":
        author = "-c user.name=test -c user.email=test@localhost"
        shell(f"git init -q && git add . && git {author} commit -qm client", lab.dir / "repo")
        source = f"'git+file://{lab.dir}/repo#subdirectory=client'"
    elif way == "wheel":
        shell(f"{pip} wheel {offline} {source} && rm -r repo", lab.dir)
        source = "rankscope-*.whl"
    elif way == "sdist":
        build = "import setuptools.build_meta as b; b.build_sdist('../..')"
        shell(f'{python} -c "{build}"', lab.dir / "repo" / "client")
        source = "rankscope-*.tar.gz"
    shell(f"{pip} install {offline} --target installed {source}", lab.dir)
    names = {path.name for path in (lab.dir / "installed" / "rankscope").iterdir()}
    assert {"py.typed", "_native.pyi", "torch.py"} <= names
    check_job(lab, python, {"PYTHONPATH": str(lab.dir / "installed")})


@pytest.mark.parametrize(
    "version",
    [
        "3.8",
        "3.14t",
        *(pytest.param(v, marks=pytest.mark.full) for v in ("3.9", "3.10", "3.13", "3.14", "3.15")),
    ],
)
def test_each_python_records(lab, version):
    python = peer(f"python-{version}")
    check_job(lab, python, client_env(lab, python))
