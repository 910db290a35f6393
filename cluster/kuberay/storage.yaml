# The spec, the data, the model cache and the sweep's storage. Every Ray pod mounts it at /shared.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: widin-shared
spec:
  accessModes: [ReadWriteMany]
  storageClassName: nfs # Any class that gives ReadWriteMany and hard links, and lets user 1000 write.
  resources:
    requests:
      storage: 200Gi
