# Rendered from deploy/chart by `make manifest`. It registers nothing: run
# `vmi-metrics-adapter register` after applying it, and `unregister` before deleting it.
apiVersion: v1
kind: Namespace
metadata:
  name: vmi-metrics
  labels:
    pod-security.kubernetes.io/enforce: restricted
