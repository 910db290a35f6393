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
from unittest import mock

import jsonschema
import pytest
from ruamel.yaml import YAML

from orchestrator.runtime.capacity import Node, launcher_nodes, stated_nodes

# Ray's command line imports Ray Serve.
pytestmark = pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecatedSince20")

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
[VMS] = documents("aws.yaml")
DOCKERFILE = (RECIPES / "Dockerfile").read_text().replace("\\\n", "")
IMAGE_ENV = dict(pair.split("=") for pair in shlex.split(re.search("^ENV (.*)", DOCKERFILE, re.MULTILINE)[1]))


def docker_run(as_head):
    """The command that Ray's launcher makes of aws.yaml and the image, for a machine with NVIDIA's runtime."""
    from ray.autoscaler._private.auth_token import AUTH_TOKEN_REMOTE_PATH
    from ray.autoscaler._private.command_runner import DockerCommandRunner

    answers = {
        "command -v docker": "/usr/bin/docker",
        ".Config.Env": json.dumps([f"{name}={value}" for name, value in IMAGE_ENV.items()]),
        ".Runtimes": "nvidia-container-runtime",
        "/proc/meminfo": "MemAvailable: 1000000 kB",
    }
    commands = []

    def ssh(command, **options):
        commands.append(command)
        return "".join(answer for question, answer in answers.items() if question in command).encode()

    with mock.patch("ray.autoscaler._private.command_runner.SSHCommandRunner") as machine:
        machine.return_value.configure_mock(run=ssh, cluster_name=VMS["cluster_name"])
        runner = DockerCommandRunner(VMS["docker"])
    runner.run_init(as_head=as_head, file_mounts={AUTH_TOKEN_REMOTE_PATH: "token"}, sync_run_yet=True)
    [command] = [command for command in commands if command.startswith("docker run")]
    return command


def ray_start_options(command):
    """As Ray reads them. An option that it does not know is an error."""
    from ray.scripts.scripts import start

    return start.make_context("start", shlex.split(command.partition("ray start")[2])).params


def test_the_vm_file_follows_rays_schema_and_its_limits_are_read():
    jsonschema.validate(VMS, json.loads((resources.files("ray") / "autoscaler/ray-schema.json").read_text()))
    assert VMS["auth_mode"] == "token"
    assert launcher_nodes(VMS) == [Node(0), *[Node(8, 1)] * 4]
    assert ray_start_options(VMS["head_start_ray_commands"][-1])["dashboard_host"] == "127.0.0.1"


@pytest.mark.parametrize("as_head", [True, False])
def test_a_vms_container_gets_the_token_and_the_data_and_a_workers_the_gpus(as_head):
    command = docker_run(as_head)
    [user] = re.findall(r"useradd --create-home --uid 1000 (\w+)", DOCKERFILE)
    assert f":/home/{user}/.ray/auth_token " in command
    assert "--volume /shared:/shared" in command
    assert "--env WIDIN_DATA=/shared/data" in command
    assert ("--workdir /shared" in command) == as_head
    assert "--runtime=nvidia" in command
    assert ("--env NVIDIA_VISIBLE_DEVICES=all" in command) != as_head


def test_the_image_finds_gkes_driver_compiles_for_triton_and_claims_no_gpu():
    assert "/usr/local/nvidia/lib64" in IMAGE_ENV["LD_LIBRARY_PATH"].split(":")
    assert {"gcc", "libc6-dev"} <= set(re.search("apt-get install(.*?)&&", DOCKERFILE)[1].split())
    assert "NVIDIA_VISIBLE_DEVICES" not in IMAGE_ENV


def test_the_stated_cuda_and_driver_are_those_of_the_pinned_torch():
    [cuda] = set(re.findall(r"cuda-toolkit\S*==(\d+\.\d+)", " ".join(metadata.requires("torch")))) or [None]
    if cuda is None:
        pytest.skip("this build of torch has no CUDA")
    driver = {"13": 580}[cuda.partition(".")[0]]
    for name in ("Dockerfile", "aws.yaml", "kuberay/rayjob.yaml", "slurm.sh", "../docs/cluster.md"):
        text = (RECIPES / name).read_text()
        assert set(re.findall(r"driver (\d+) or later", text)) == {str(driver)}, name
    assert f"CUDA {cuda}" in DOCKERFILE


def test_every_ray_pod_has_the_data_and_the_model_cache_on_the_shared_volume():
    head, worker = [item["containers"][0] for item in mappings(RAY_JOB) if "containers" in item]
    for container in (head, worker):
        [mount] = [item["mountPath"] for item in container["volumeMounts"]]
        env = {item["name"]: item.get("value") for item in container["env"]}
        assert (env["WIDIN_DATA"], env["XDG_CACHE_HOME"]) == (f"{mount}/data", f"{mount}/cache")
    assert head["workingDir"] == mount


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


def test_the_mlflow_server_starts_no_background_jobs():
    assert {"name": "MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "value": "false"} in mappings(MANIFESTS)


def test_every_claimed_volume_is_defined():
    claimed = {item["claimName"] for item in mappings(MANIFESTS) if "claimName" in item}
    assert claimed == {
        item["metadata"]["name"] for item in MANIFESTS if item["kind"] == "PersistentVolumeClaim"
    }


def test_the_image_gets_every_file_that_the_install_needs():
    lines = DOCKERFILE.splitlines()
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

    def start(sweep, python="echo the-token"):
        programs = {
            "ray": "exec sleep 600",
            "srun": "exec sleep 600",
            "scontrol": "true",
            "python": python,
            "widin-orch": sweep,
        }
        for name, body in programs.items():
            record = f'echo {name} "$@" >> {shlex.quote(str(tmp_path / "calls"))}'
            (tmp_path / name).write_text(f"#!/bin/sh\n{record}\n{body}\n")
            (tmp_path / name).chmod(0o755)
        job = {"SLURM_JOB_ID": str(os.getpid()), "SLURM_CPUS_PER_TASK": "8", "SLURM_JOB_NUM_NODES": "2"}
        env = os.environ | job | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        env.pop("WIDIN_DATA", None)
        command = [RECIPES / "slurm.sh", "my spec.yaml"]
        return subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE)

    return start


@pytest.mark.parametrize("status", [0, 2])
def test_a_slurm_job_ends_with_the_sweeps_status(slurm, tmp_path, status):
    with slurm(f'[ "$2" = "my spec.yaml" ] && [ "$RAY_AUTH_TOKEN" = the-token ] && exit {status}') as job:
        job.communicate(timeout=60)  # It returns only when every process that was started has ended.
    assert job.returncode == status
    assert not re.search("scontrol|the-token", (tmp_path / "calls").read_text())


def test_a_slurm_job_shares_its_nodes_ports_and_hands_on_its_data_and_credentials(slurm, tmp_path):
    started = f"until [ $(grep -c 'ray start' {tmp_path}/calls) = 2 ]; do sleep 0.05; done"
    with slurm(f'{started}; echo "$WIDIN_DATA"; readlink "$RAY_TMPDIR/.aws"') as job:
        output, _ = job.communicate(timeout=60)
    assert output.decode().splitlines()[-2:] == [str(tmp_path / "data"), str(Path.home() / ".aws")]
    calls = {line.split()[0]: line for line in (tmp_path / "calls").read_text().splitlines()}
    assert "--export=ALL" in calls["srun"].partition("ray start")[0]
    head, worker = ray_start_options(calls["ray"]), ray_start_options(calls["srun"])
    assert head["dashboard_port"] == head["dashboard_agent_listen_port"] == 0
    assert worker["dashboard_agent_listen_port"] == 0
    assert worker["address"].endswith(f":{head['port']}")


def test_a_slurm_job_whose_head_does_not_start_says_so_and_starts_no_other_node(slurm, tmp_path, capfd):
    with slurm("exit 0", python='[ "$1" = -c ] || exit 124') as job:
        job.communicate(timeout=60)
    assert job.returncode == 1
    assert "Not every node joined" in capfd.readouterr().err
    assert "srun" not in (tmp_path / "calls").read_text()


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


IN_THE_LOCAL_CLUSTER = """
import json, os, sys, ray, requests
from ray.job_submission import JobSubmissionClient

ray.init(logging_level="ERROR")
seen = {
    "without a token": requests.get(os.environ["RAY_API_SERVER_ADDRESS"] + "/api/jobs/").status_code,
    "with it": len(JobSubmissionClient().list_jobs()),
    "gpus": ray.cluster_resources()["GPU"],
    "worker": ray.get(
        ray.remote(num_gpus=1)(lambda: [os.environ["WIDIN_LOGICAL_GPUS"], os.environ["WIDIN_DATA"]]).remote()
    ),
    "folder": os.environ["RAY_TMPDIR"],
}
print(json.dumps(seen))
sys.exit(5)
"""


@pytest.mark.slow
def test_the_local_cluster_runs_a_command_behind_a_token_with_logical_gpus_and_ends_with_it(tmp_path):
    command = [sys.executable, RECIPES / "local.py", "--nodes=1", "--gpus=4", "--", "python", "-c"]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "WIDIN_DATA": "sets"}
    result = subprocess.run(
        [*command, IN_THE_LOCAL_CLUSTER], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 5, result.stderr
    seen = json.loads(result.stdout.splitlines()[-1])
    assert not Path(seen.pop("folder")).exists()
    assert seen == {"without a token": 401, "with it": 1, "gpus": 4, "worker": ["1", str(tmp_path / "sets")]}
