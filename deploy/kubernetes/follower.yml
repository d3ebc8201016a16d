apiVersion: apps/v1
kind: Deployment
metadata:
  name: ibwatch-follower
  labels:
    app.kubernetes.io/name: ibwatch-follower
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ibwatch-follower
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ibwatch-follower
    spec:
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      volumes:
        - name: token
          secret: {secretName: ibwatch-token}
      containers:
        - name: ibwatch
          image: ibwatch
          args:
            - explain
            - --follow
            # The Prometheus Operator gives each Prometheus a service of this name, in its namespace.
            - --prometheus=http://prometheus-operated.monitoring:9090
            - --token-file=/etc/ibwatch/token
            - --listen=:9792
          volumeMounts:
            - {name: token, mountPath: /etc/ibwatch, readOnly: true}
          ports:
            - name: metrics
              containerPort: 9792
          # It answers here once it has the active verdicts.
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 30
          resources:
            # For 1,024 machines of eight ports.
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
