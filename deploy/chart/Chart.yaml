apiVersion: v2
name: vmi-metrics-adapter
description: Autoscale KubeVirt virtual machines on guest CPU with a plain HorizontalPodAutoscaler
type: application
version: 0.1.0
appVersion: 0.1.0
