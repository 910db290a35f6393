# Virtual machines for `ray up`: a head, and up to four spot workers with a GPU each.
# Set the image, the AMI and the NFS server. Only SSH is open to the outside, and Ray asks for its token.
cluster_name: widin
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu # User 1000, as in the image, which can therefore read the token that this user owns.

docker:
  image: widin-orch:0.1.0 # Built from cluster/Dockerfile, under a name that each machine can pull.
  container_name: widin
  run_options:
    - --ulimit nofile=65536:65536
    - --volume /shared:/shared
    - --env WIDIN_DATA=/shared/data
    - --env XDG_CACHE_HOME=/shared/cache
  head_run_options:
    - --workdir /shared # A job starts here, so its default storage is /shared/runs.
  worker_run_options:
    - --env NVIDIA_VISIBLE_DEVICES=all # Ray chooses NVIDIA's runtime, which shows only the GPUs named here.

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # The head runs the driver and no training.
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &ami YOUR_AMI # Ubuntu with NVIDIA's driver 580 or later, and NVIDIA's runtime set up in Docker.
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 1
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *ami
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}
      # Ray gives only the head a role. For an s3:// storage, name one here that the head's role may pass on.
      # IamInstanceProfile: {Name: YOUR_PROFILE}

# These run on each machine, outside the container. For a private image, add its `docker login`.
# The NFS server must let in the security group ray-autoscaler-widin, and let user 1000 write.
initialization_commands:
  - command -v mount.nfs4 || (sudo apt-get update && sudo apt-get install -y nfs-common)
  - sudo mkdir -p /shared && (mountpoint -q /shared || sudo mount -t nfs4 YOUR_NFS_SERVER:/ /shared)

# The image has everything. Empty lists stop Ray from installing its nightly build.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
