apiVersion: v1
kind: Namespace
metadata:
  name: ibwatch
  labels:
    # No stricter level admits the host's network, or these capabilities.
    pod-security.kubernetes.io/enforce: privileged
