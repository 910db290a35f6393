# One image for Ray's head, its workers and the MLflow server. From the repository's root:
#   docker build -f cluster/Dockerfile -t widin-orch:0.1.0 .
# PyTorch's wheels bring CUDA 13.0 with them. A GPU host needs NVIDIA's driver 580 or later.
FROM python:3.11-slim-bookworm

# Triton, which runs some of PyTorch's GPU operations, compiles C at run time.
# KubeRay's probes use wget. `ray up` uses rsync and ssh.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

# No virtual environment: `ray up` starts Ray from a login shell, which resets PATH.
# The user cannot write bytecode beside the libraries, so it is compiled here.
# boto3 is for Ray's autoscaler on AWS, and the auth extra for the MLflow server's passwords.
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
RUN --mount=type=cache,target=/root/.cache/uv \
    pip install --no-cache-dir -c constraints.txt uv \
    && uv pip install --system --compile-bytecode -c constraints.txt -r pyproject.toml boto3 "mlflow[auth]"

COPY widin widin
COPY orchestrator orchestrator
COPY search_spaces search_spaces
RUN pip install --no-cache-dir --no-deps . \
    && useradd --create-home --uid 1000 ray

# `ray up` mounts the token under the HOME that the image states, or else under /root.
# GKE mounts the driver's libraries in /usr/local/nvidia, and leaves it to the image to find them.
# NVIDIA_VISIBLE_DEVICES is left to each recipe: here it would give all of a machine's GPUs to a pod that asks for none.
ENV HOME=/home/ray \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_AUTH_MODE=token \
    RAY_JOB_STOP_WAIT_TIME_S=30 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL="" \
    MLFLOW_DISABLE_TELEMETRY=true
USER 1000
WORKDIR /home/ray
# Docker would make the token's folder as root. With the file, a head asks no cloud metadata address where it runs.
RUN mkdir .ray && echo '{}' >ray_bootstrap_config.yaml
CMD ["widin-orch", "--help"]
