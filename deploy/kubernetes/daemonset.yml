apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ibwatch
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
      # To see the processes that own QPs.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      # The probes keep the RDMA modules in use. NVIDIA's Network Operator sets this label while it replaces them.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: network.nvidia.com/operator.mofed.wait, operator: NotIn, values: ["true"]}
      volumes:
        - name: token
          secret: {secretName: ibwatch-token}
        # Without BTF for the RDMA modules, as under OFED, connections are read from trace events.
        - name: tracefs
          hostPath: {path: /sys/kernel/tracing, type: Directory}
      # Nodes with GPUs are usually tainted.
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: ibwatch
          image: ibwatch
          args:
            # On nodes whose address is IPv6, write [$(NODE_IP)]:9791.
            - --listen=$(NODE_IP):9791
            - --inspect
            - --share
            - --token-file=/etc/ibwatch/token
            - --output=json
            - --events=finding
            - --interval=1h
            - --metric-idle=10m
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
          volumeMounts:
            - {name: token, mountPath: /etc/ibwatch, readOnly: true}
            - {name: tracefs, mountPath: /sys/kernel/tracing, readOnly: true}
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
            # The runtime's profile lets a process read only others of that profile.
            appArmorProfile:
              type: Unconfined
            capabilities:
              drop: [ALL]
              # It keeps only the last two once it is attached. Debian and Ubuntu keep kprobes for SYS_ADMIN.
              # Add NET_RAW for --mirror.
              add: [BPF, PERFMON, NET_ADMIN, SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH]
