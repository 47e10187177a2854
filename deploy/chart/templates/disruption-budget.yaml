apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "adapter.metadata" . | nindent 2 }}
spec:
  # Not minAvailable, which would block every drain when there is one replica.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "adapter.selector" . | nindent 6 }}
