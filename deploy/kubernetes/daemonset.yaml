# symmd on every GPU node. This file has not been run on a cluster.
# A job's pod mounts the host's /run/symm at the same path, and needs nothing else.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: symmd
  labels: {app.kubernetes.io/name: symmd}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: symmd}
  # The old pod must give up the directory before the new one can start.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: symmd}
    spec:
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      # Gives it the driver and the GPUs, for multicast, without taking a GPU from the scheduler.
      runtimeClassName: nvidia
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      # Lets it show clients' pids, see that one is stopped, and notice deaths across a restart.
      hostPID: true
      containers:
        - name: symmd
          image: symm:latest  # Build deploy/Dockerfile, and name your registry's copy here.
          # To add metrics, append --metrics-address=0.0.0.0:9477, behind a NetworkPolicy.
          args: [--admin-dir=/run/symm-admin]
          securityContext:
            runAsUser: 0  # The kubelet makes /run/symm for root, and clients trust root.
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources:
            requests: {cpu: 50m, memory: 256Mi}
          readinessProbe:
            exec: {command: [symmctl, --runtime-dir, /run/symm, status]}
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [symmctl, --runtime-dir, /run/symm, status]}
            periodSeconds: 30
            timeoutSeconds: 15
          volumeMounts:
            - {name: runtime, mountPath: /run/symm}
            - {name: admin, mountPath: /run/symm-admin}
      volumes:
        - name: runtime
          hostPath: {path: /run/symm, type: DirectoryOrCreate}
        - name: admin
          hostPath: {path: /run/symm-admin, type: DirectoryOrCreate}
