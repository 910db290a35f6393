import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
from importlib import metadata, resources
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from orchestrator.runtime.capacity import Node, launcher_nodes, stated_nodes

ROOT = Path(__file__).parents[1]
RECIPES = ROOT / "cluster"


def documents(name):
    return list(YAML(typ="safe").load_all(RECIPES / name))


def mappings(tree):
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from mappings(branch)


MANIFESTS = [item for name in ("storage", "mlflow", "rayjob") for item in documents(f"kuberay/{name}.yaml")]
RAY_JOB = MANIFESTS[-1]["spec"]


def test_the_vm_file_follows_rays_schema_and_its_limits_are_read():
    [config] = documents("aws.yaml")
    jsonschema.validate(
        config, json.loads((resources.files("ray") / "autoscaler/ray-schema.json").read_text())
    )
    assert config["auth_mode"] == "token"
    assert launcher_nodes(config) == [Node(0), *[Node(8, 1)] * 4]


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not on PATH: run .ci/tools")
def test_the_scripts_pass_shellcheck():
    result = subprocess.run(["shellcheck", RECIPES / "slurm.sh", ROOT / ".ci/tools"], capture_output=True)
    assert (result.returncode, result.stdout) == (0, b"")


def test_the_ray_job_tells_the_driver_its_true_limits():
    [stated] = [item["value"] for item in mappings(RAY_JOB) if item.get("name") == "WIDIN_NODE_GROUPS"]
    [group] = RAY_JOB["rayClusterSpec"]["workerGroupSpecs"]
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    node = Node(int(limits["cpu"]), int(limits["nvidia.com/gpu"]))
    assert stated_nodes(stated) == [node] * group["maxReplicas"]


def test_the_manifests_hold_no_secret_and_expose_nothing():
    secrets = [item for item in mappings(MANIFESTS) if re.search("PASSWORD|KEY|TOKEN", item.get("name", ""))]
    assert len(secrets) == 3
    assert all("secretKeyRef" in item["valueFrom"] and "value" not in item for item in secrets)
    assert {item["kind"] for item in MANIFESTS} == {
        "PersistentVolumeClaim",
        "Deployment",
        "Service",
        "RayJob",
    }
    assert [item["spec"]["type"] for item in MANIFESTS if item["kind"] == "Service"] == ["ClusterIP"]
    assert RAY_JOB["rayClusterSpec"]["authOptions"] == {"mode": "token"}
    [server] = [item["command"] for item in mappings(MANIFESTS) if "command" in item]
    assert "--app-name=basic-auth" in server


def test_every_claimed_volume_is_defined():
    claimed = {item["claimName"] for item in mappings(MANIFESTS) if "claimName" in item}
    assert claimed == {
        item["metadata"]["name"] for item in MANIFESTS if item["kind"] == "PersistentVolumeClaim"
    }


def test_the_image_gets_every_file_that_the_install_needs():
    lines = (RECIPES / "Dockerfile").read_text().splitlines()
    copied = {name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]}
    let_in = re.findall("^!(.*)", (RECIPES / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert (
        copied
        == set(let_in)
        == {"pyproject.toml", "constraints.txt", project["project"]["readme"], *packages}
    )
    assert RAY_JOB["rayClusterSpec"]["rayVersion"].startswith(metadata.version("ray").rpartition(".")[0])


@pytest.fixture
def slurm(tmp_path):
    """Starts the script among stand-ins for Slurm and Ray, which record how they were called."""

    def start(sweep):
        programs = {
            "ray": "exec sleep 600",
            "srun": "exec sleep 600",
            "scontrol": "true",
            "python": "echo the-token",
            "widin-orch": sweep,
        }
        for name, body in programs.items():
            record = f'echo {name} "$@" >> {shlex.quote(str(tmp_path / "calls"))}'
            (tmp_path / name).write_text(f"#!/bin/sh\n{record}\n{body}\n")
            (tmp_path / name).chmod(0o755)
        job = {"SLURM_JOB_ID": str(os.getpid()), "SLURM_CPUS_PER_TASK": "8", "SLURM_JOB_NUM_NODES": "2"}
        env = os.environ | job | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        return subprocess.Popen([RECIPES / "slurm.sh", "my spec.yaml"], env=env, stdout=subprocess.PIPE)

    return start


@pytest.mark.parametrize("status", [0, 2])
def test_a_slurm_job_ends_with_the_sweeps_status(slurm, tmp_path, status):
    with slurm(f'[ "$2" = "my spec.yaml" ] && [ "$RAY_AUTH_TOKEN" = the-token ] && exit {status}') as job:
        job.communicate(timeout=60)  # It returns only when every process that was started has ended.
    assert job.returncode == status
    assert not re.search("scontrol|the-token", (tmp_path / "calls").read_text())


def test_a_slurm_job_near_its_time_limit_stops_the_sweep_and_requeues(slurm, tmp_path):
    sweep = f"trap 'echo stopped >> {tmp_path}/calls; exit 143' TERM; sleep 0.2; echo sweeping; "
    with slurm(sweep + "while :; do sleep 0.1; done") as job:
        while job.stdout.readline() not in (b"sweeping\n", b""):
            pass
        job.send_signal(signal.SIGUSR1)
        job.communicate(timeout=60)
    assert (tmp_path / "calls").read_text().splitlines()[-2:] == [
        "stopped",
        f"scontrol requeue {os.getpid()}",
    ]


@pytest.mark.slow
def test_the_local_cluster_runs_a_command_behind_a_token_and_ends_with_it():
    code = (
        "import os, sys, requests; from ray.job_submission import JobSubmissionClient as Client; "
        "print(requests.get(os.environ['RAY_API_SERVER_ADDRESS'] + '/api/jobs/').status_code, "
        "Client().list_jobs(), os.environ['RAY_TMPDIR']); sys.exit(5)"
    )
    command = [sys.executable, RECIPES / "local.py", "--nodes", "1", "--", "python", "-c", code]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 5, result.stderr
    without_token, jobs, folder = result.stdout.split()
    assert (without_token, jobs, Path(folder).exists()) == ("401", "[]", False)
