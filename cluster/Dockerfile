# One image for Ray's head, its workers and the MLflow server. From the repository's root:
#   docker build -f cluster/Dockerfile -t widin-orch:0.1.0 .
# PyTorch's wheels bring CUDA with them, so the host needs only the driver.
FROM python:3.11-slim-bookworm

# KubeRay's probes use wget. `ray up` uses rsync and ssh.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY widin widin
COPY orchestrator orchestrator
COPY search_spaces search_spaces
# boto3 is for Ray's autoscaler on AWS, and the auth extra for the MLflow server's passwords.
RUN pip install --no-cache-dir -c constraints.txt . boto3 "mlflow[auth]" \
    && useradd --create-home --uid 1000 ray

ENV RAY_AUTH_MODE=token \
    RAY_JOB_STOP_WAIT_TIME_S=30 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL="" \
    MLFLOW_DISABLE_TELEMETRY=true \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /home/ray
CMD ["widin-orch", "--help"]
