# One sweep on a cluster that grows to four GPUs. It needs KubeRay 1.6 or later, storage.yaml and mlflow.yaml,
# and GPU machines with NVIDIA's driver 580 or later.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: widin-sweep
spec:
  entrypoint: widin-orch sweep /shared/spec.yaml --storage /shared/runs --tracking-uri http://mlflow:5000
  backoffLimit: 3 # Each retry gets a new cluster, and the same command resumes the sweep.
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token # KubeRay makes a random token and gives it to the pods from a Secret.
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2 # Ray's default. Told so, KubeRay replaces a dead pod instead of restarting it, as v2 expects.
      idleTimeoutSeconds: 300
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0" # The head runs the driver and no training.
      template:
        spec:
          securityContext: &user
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch # Or each new pod first walks every file of the volume.
          containers:
            - name: ray-head
              image: &image widin-orch:0.1.0
              workingDir: /shared # A job starts here, so its default storage is /shared/runs.
              env:
                # Ray does not tell a driver how far it may grow. Keep this equal to the group below.
                - {name: WIDIN_NODE_GROUPS, value: 4 x 7 CPU 1 GPU}
                - &data {name: WIDIN_DATA, value: /shared/data}
                - &cache {name: XDG_CACHE_HOME, value: /shared/cache}
                - {name: MLFLOW_TRACKING_USERNAME, value: admin}
                - name: MLFLOW_TRACKING_PASSWORD
                  valueFrom:
                    secretKeyRef: {name: mlflow, key: password}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: {claimName: widin-shared}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1 # The check of the data and the storage then includes a worker.
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                env: [*data, *cache]
                resources: # What is left of a machine with 8 CPUs and 32 GiB, once Kubernetes has its share.
                  requests: {cpu: "7", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "7", memory: 24Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes
