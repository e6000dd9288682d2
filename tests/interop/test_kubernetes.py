"""deploy/kubernetes in a real API server. With no kubelet, the test starts the pods' commands."""

import json
import os
import shutil
import subprocess

import pytest
from harness import PYTHON, ROOT, peer, rank_env, require_root, wait_for
from packages import unit_setting
from stacks import job

pytestmark = pytest.mark.full

NODE = """
    ip link set lo up
    echo '127.0.0.1 localhost rankscope' >hosts && mount --bind hosts /etc/hosts
    mount -t tmpfs none /var/lib && echo ready && exec sleep 3600
"""
API_SERVER = """
    --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=192.0.2.1
    --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens --allow-privileged
    --authorization-mode=RBAC --service-cluster-ip-range=198.51.100.0/24
    --service-account-issuer=test --service-account-key-file=key
    --service-account-signing-key-file=key
"""


@pytest.fixture
def node(lab):
    """The command that enters a host with only loopback, and no process but the test's."""
    require_root("namespaces")
    namespaces = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    holder = lab.spawn("unshare", *namespaces, "sh", "-ec", NODE)
    holder.wait_for_output("ready")
    first = subprocess.check_output(["pgrep", "-P", str(holder.pid)], text=True).strip()
    return ["nsenter", "--target", first, "--net", "--pid", "--mount", f"--wdns={lab.dir}"]


@pytest.fixture
def kubectl(lab, node):
    lab.script("test,admin,1,system:masters\n", "tokens")
    subprocess.run(["openssl", "genrsa", "-out", lab.dir / "key"], check=True)
    lab.spawn(*node, peer("kubernetes", "etcd"), "--log-level=error")
    lab.spawn(*node, peer("kubernetes", "kube-apiserver"), *API_SERVER.split())
    login = "--server=https://127.0.0.1:6443 --certificate-authority=apiserver.crt --token=test"

    def run(*arguments):
        command = [*node, peer("kubernetes", "kubectl"), *login.split(), *arguments]
        return subprocess.run(
            command, capture_output=True, text=True, env={"HOME": lab.dir, "PATH": os.defpath}
        )

    wait_for(lambda: run("get", "--raw=/readyz").returncode == 0, "the API server", timeout=180)
    return run


def start_container(lab, node, pod):
    """Run a pod's command with its variables, its user and its capabilities."""
    (container,) = pod["containers"]
    rights = {**pod["securityContext"], **container["securityContext"]}
    user = rights["runAsUser"]
    env = {e["name"]: e.get("value", "the-node") for e in container["env"]}
    mounts = [mount["mountPath"] for mount in container["volumeMounts"]]
    for name in ("RANKSCOPE_DATA", "RANKSCOPE_KEY"):
        assert any(env[name].startswith(mount) for mount in mounts)
    (secret,) = [volume["secret"]["secretName"] for volume in pod["volumes"] if "secret" in volume]
    env["RANKSCOPE_KEY"] = str(lab.dir / secret)
    volume = next(mount for mount in mounts if env["RANKSCOPE_DATA"].startswith(mount))
    provide = f"mkdir {volume} && chown {user} {volume} {env['RANKSCOPE_KEY']}"
    subprocess.run([*node, "sh", "-c", provide], check=True)
    kept = ",".join(["-all", *(f"+{c.lower()}" for c in rights["capabilities"].get("add", []))])
    confine = ["setpriv", f"--reuid={user}", "--no-new-privs", f"--bounding-set={kept}"]
    lab.spawn(*node, *confine, lab.dir / "rankscope", *container["args"], env=env)
    return env


def test_the_manifests_are_accepted_and_their_commands_work(lab, node, kubectl):
    applied = kubectl("apply", "--validate=strict", "-k", ROOT / "deploy/kubernetes")
    assert (applied.returncode, applied.stderr) == (0, "")
    listed = kubectl("get", "statefulsets,daemonsets", "-n", "rankscope", "-o", "json")
    coordinator, agent = (i["spec"]["template"]["spec"] for i in json.loads(listed.stdout)["items"])
    added = agent["containers"][0]["securityContext"]["capabilities"]["add"]
    assert [f"CAP_{name}" for name in added] == unit_setting("agent", "AmbientCapabilities")

    # Pod Security warns of a workload that it would refuse.
    kubectl("create", "namespace", "strict")
    kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/warn=restricted")
    for name, restricted in (("coordinator", True), ("agent", False)):
        trial = kubectl("apply", "-n", "strict", "-f", ROOT / f"deploy/kubernetes/{name}.yaml")
        assert (trial.returncode, "PodSecurity" not in trial.stderr) == (0, restricted)

    lab.dir.chmod(0o777)
    shutil.copy(lab.binary, lab.dir / "rankscope")
    lab.run("key", "--key", "rankscope-key", "--role", "agent", "-o", "rankscope-agent-key")
    inside = start_container(lab, node, coordinator)
    start_container(lab, node, agent)
    rank = [PYTHON, job(lab, "identify.py"), "RANK", "LOCAL_RANK"]
    lab.spawn(
        *node, "--setuid=1000", "unshare", "--user", "--pid", "--fork", *rank, env=rank_env(0, 1)
    )

    def sampled():
        command = [*node, lab.dir / "rankscope", "status", "--json"]
        answer = subprocess.run(command, env=inside, capture_output=True, text=True).stdout
        status = json.loads(answer or '{"jobs": []}')
        return any(r["samples"] for job in status["jobs"] for r in job["ranks"]) and status

    status = wait_for(sampled, "samples of the rank")
    assert [(a["host"], a["sampler"]) for a in status["agents"]] == [("the-node", "bpf")]
