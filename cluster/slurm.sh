#!/usr/bin/env bash
# A sweep on Slurm that goes on after pre-emption and past the time limit. With widin-orch on PATH,
# and on the nodes NVIDIA's driver 580 or later and a C compiler:
#
#   sbatch cluster/slurm.sh SPEC --storage /shared/runs --tracking-uri https://mlflow.example.org
#
# Fine-tuning spans the nodes. Where they have several networks, first export NCCL_SOCKET_IFNAME=ib0 or the like.
#
#SBATCH --job-name=widin
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --gpus-per-node=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -euo pipefail

# Slurm hands the environment to every node, so the token is in no file and on no command line.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
export WIDIN_DATA="${WIDIN_DATA:-$PWD/data}" XDG_CACHE_HOME="${XDG_CACHE_HOME:-$HOME/.cache}"
export RAY_TMPDIR="/tmp/widin-$SLURM_JOB_ID"
port=$((20000 + SLURM_JOB_ID % 10000))
address="$(hostname):$port"

started=()
finish() {
    kill "${started[@]}" 2>/dev/null || true
    wait
    rm -rf "$RAY_TMPDIR"
}
out_of_time() {
    if [[ -n ${driver:-} ]]; then
        kill "$driver" || true
        wait "$driver" || true
    fi
    scontrol requeue "$SLURM_JOB_ID"
    exit 0
}
wait_for_nodes() {
    timeout 600 python - "$address" "$1" <<'PYTHON' && return
import contextlib, sys, time, ray

while not ray.is_initialized():
    with contextlib.suppress(ConnectionError):
        ray.init(address=sys.argv[1], logging_level="ERROR")
    time.sleep(1)
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
PYTHON
    echo "Not every node joined Ray within 10 minutes. Their errors are above." >&2
    exit 1
}
trap finish EXIT
trap out_of_time USR1

# Ray picks free ports, since another job may share a node.
ports=(--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)

# With this file in its HOME, the head does not ask cloud metadata addresses where it is running.
mkdir -p "$RAY_TMPDIR"
echo '{}' >"$RAY_TMPDIR/ray_bootstrap_config.yaml"
ln -sfn "$HOME/.aws" "$RAY_TMPDIR/.aws" # The head uses the storage too, which may be on S3.
HOME=$RAY_TMPDIR ray start --head --block --port="$port" --num-cpus=0 --num-gpus=0 \
    --dashboard-host=127.0.0.1 --dashboard-port=0 --ray-client-server-port=$((port + 10000)) "${ports[@]}" &
started+=($!)
wait_for_nodes 1 # A node gives up on a head that is slow to start.

# After `sbatch --export=NONE`, srun would pass on nothing, not even the token.
srun --export=ALL --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 \
    ray start --block --address="$address" --num-cpus="$SLURM_CPUS_PER_TASK" "${ports[@]}" &
started+=($!)

# The sweep sizes itself by the nodes that it finds, so all must have joined.
wait_for_nodes $((SLURM_JOB_NUM_NODES + 1))

# In the background, because bash runs a trap only between commands.
widin-orch sweep "$@" --address "$address" &
driver=$!
started+=("$driver")
wait "$driver"
