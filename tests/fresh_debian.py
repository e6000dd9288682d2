"""A copy of the bare root that debootstrap made, which reaches packages as this machine does."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from harness import PEERS, require, require_root

NETWORK_VARIABLES = re.compile(
    r"(?i)(https?|no)_proxy|pip_(index_url|cert)|npm_config_registry"
    r"|ssl_cert_file|node_extra_ca_certs"
)
ENTER = """
    mount --rbind "$0" "$0" && cd "$0" && mount -t proc none proc && mount -t sysfs -o ro none sys
    mount -t devpts -o newinstance,ptmxmode=666 none dev/pts && mount -t tmpfs none dev/shm
    exec chroot . "$@"
"""


class FreshDebian:
    def __init__(self, folder, name="debian"):
        require_root("a root folder of its own")
        require((PEERS / name).exists(), "needs a Debian root: run `make interop-full`")
        self.dir = Path(folder)
        subprocess.run(["cp", "-a", "--reflink=auto", f"{PEERS}/{name}/.", folder], check=True)
        self.env = {k: v for k, v in os.environ.items() if NETWORK_VARIABLES.fullmatch(k)}
        for name, value in self.env.items():
            if os.path.isfile(value):
                self.env[name] = self.add(value, f"/etc/outside/{name}")
        for path in ("/etc/hosts", "/etc/resolv.conf"):
            self.add(path, path)
        self.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n")
        self.write("/etc/dpkg/dpkg.cfg.d/scratch", "force-unsafe-io\n")

    def path(self, inside):
        path = self.dir / inside.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add(self, source, inside):
        self.path(inside).unlink(missing_ok=True)
        shutil.copy(source, self.path(inside))
        return inside

    def write(self, inside, text):
        self.path(inside).write_text(text)
        self.path(inside).chmod(0o755 if text.startswith("#!") else 0o644)

    def run(self, script, user="root"):
        """Run a shell script there, and return its output. Whatever it leaves running is killed."""
        home = "/root" if user == "root" else f"/home/{user}"
        env = {**self.env, "HOME": home, "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
        env.update(DEBIAN_FRONTEND="noninteractive", LANG="C.UTF-8")
        namespaces = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        command = [*namespaces, "sh", "-ec", ENTER, self.dir, *become, "bash", "-ec"]
        result = subprocess.run(
            [*command, f"cd\n{script}\nexit"],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert result.returncode == 0, result.stdout[-6000:]
        return result.stdout

    def install(self, packages):
        self.run(f"apt-get update -qq && apt-get install -y -qq --no-install-recommends {packages}")
