"""Guest CPU metrics for KubeVirt VMs, served through the Kubernetes metrics APIs."""

__version__ = "0.1.0"
