# Set the image, then: kubectl apply --filename deploy/kubernetes/daemonset.yml
apiVersion: v1
kind: Namespace
metadata:
  name: ibwatch
  labels:
    # No stricter level admits the host's network, or these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ibwatch
  namespace: ibwatch
  labels:
    app.kubernetes.io/name: ibwatch
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ibwatch
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ibwatch
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9791"
    spec:
      hostNetwork: true
      # Only to name the processes that own QPs.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      # Nodes with GPUs are usually tainted.
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: ibwatch
          # Built from deploy/Containerfile; none is published.
          image: registry.example.com/ibwatch:0.1.0
          args:
            # On nodes whose address is IPv6, write [$(NODE_IP)]:9791.
            - --listen=$(NODE_IP):9791
            - --output=json
            - --events=finding
            - --interval=1h
            - --metric-idle=10m
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
          ports:
            - name: metrics
              containerPort: 9791
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 5
            failureThreshold: 24
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 30
          resources:
            # The probe's maps are charged to the container. A CPU limit would make it lose events.
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              # It gives these up once it is attached. Debian and Ubuntu keep kprobes for SYS_ADMIN.
              # Add NET_RAW for --mirror, and SYS_PTRACE for --inspect.
              add: [BPF, PERFMON, NET_ADMIN, SYS_ADMIN]
