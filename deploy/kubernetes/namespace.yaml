apiVersion: v1
kind: Namespace
metadata:
  name: rankscope
  labels:
    # The agents need the host's PID namespace. The coordinator meets `restricted`.
    pod-security.kubernetes.io/enforce: privileged
