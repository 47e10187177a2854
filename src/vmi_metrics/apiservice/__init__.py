"""How to be a Kubernetes extension API server. Knows no VM."""
