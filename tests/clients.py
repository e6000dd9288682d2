"""The client library, built for a test's jobs: the Python package, and C programs."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import BINARY, PYTHON, ROOT, Lab

CLIENT = ROOT / "client"
ASK = "import sysconfig as s; print(s.get_path('include')); print(s.get_config_var('EXT_SUFFIX'))"


def _extension(python: str) -> Path:
    """Compiled once for each interpreter and state of the sources, since pip needs a network."""
    include, suffix = subprocess.check_output([python, "-c", ASK], text=True).splitlines()
    sources = sorted([*CLIENT.glob("*.[ch]"), *CLIENT.glob("python/*.c")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    built = BINARY.parent / "extensions" / digest / f"_native{suffix}"
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=built.parent) as scratch:
            flags = [
                "-O2",
                "-shared",
                "-fPIC",
                "-pthread",
                "-fvisibility=hidden",
                "-D_GNU_SOURCE",
                "-DRS_API=",
            ]
            units = [path for path in sources if path.suffix == ".c"]
            output = Path(scratch, built.name)
            subprocess.run(
                ["cc", *flags, "-I", include, "-I", CLIENT, "-o", output, *units], check=True
            )
            output.replace(built)
    return built


def client_env(lab: Lab, python: str = PYTHON) -> dict[str, str]:
    """The variables with which this interpreter can import rankscope."""
    package = lab.dir / "site" / "rankscope"
    if not package.exists():
        shutil.copytree(CLIENT / "python" / "rankscope", package)
    shutil.copy(_extension(python), package)
    return {"PYTHONPATH": str(package.parent)}


def c_program(lab: Lab, source: str, name: str = "job") -> str:
    """Compile a program against the shared library that `make` built, and return its path."""
    shutil.copy(BINARY.parent / "librankscope.so.0", lab.dir)
    env = {**os.environ, "PKG_CONFIG_PATH": str(BINARY.parent)}
    flags = subprocess.check_output(
        ["pkg-config", "--cflags", "--libs", "rankscope"], env=env, text=True
    ).split()
    program = lab.dir / name
    command = ["cc", "-O2", "-pthread", "-o", program, lab.script(source, f"{name}.c"), *flags]
    subprocess.run([*command, "-Wl,-rpath,$ORIGIN"], check=True)
    return str(program)
