"""A real Ray cluster on loopback, with token auth and the job API. It is the one that users get.

with local_cluster([(1, 0), (1, 2)], env=s3.env) as cluster:      # (CPUs, logical GPUs) of each node
    submit(cluster, "widin-orch", "sweep", ...)
    subprocess.run(["widin-orch", "sweep", ..., "--address", cluster.address], env=cluster.env)
    cluster.kill_node()
    cluster.add_node(cpus=1)
"""

import subprocess
import time

from ray.util.state import get_node

from cluster.local import LocalCluster, local_cluster

__all__ = ["LocalCluster", "local_cluster", "lose_node", "submit"]


def lose_node(cluster, node):
    """Kills it, and waits until Ray knows."""
    cluster.kill_node(node)
    while get_node(node, cluster.dashboard).state == "ALIVE":
        time.sleep(0.2)


def submit(cluster, *command, options=(), timeout=600):
    """Runs `ray job submit` to the job's end. The job's output is in `stdout`."""
    return subprocess.run(
        [
            "ray",
            "job",
            "submit",
            "--address",
            cluster.dashboard,
            *map(str, options),
            "--",
            *map(str, command),
        ],
        env=cluster.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
    )
