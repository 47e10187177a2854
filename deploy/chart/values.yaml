image:
  # Where you pushed the image that deploy/Dockerfile builds.
  repository: vmi-metrics-adapter
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

replicas: 2

# The APIs to register. Turning one off in an upgrade unregisters it.
apis:
  # metrics.k8s.io, for targetCPUUtilizationPercentage and `kubectl top`.
  resource: true
  custom: false
  external: false

# Replace an API's present owner, such as metrics-server. Uninstalling gives it back.
takeOver: false

hooks:
  # Without hooks, run `register` after installing and `unregister` before uninstalling.
  enabled: true

# metrics-server's Service, which goes on answering for nodes and for pods that are not VMs.
upstream:
  url: ""
  # A ConfigMap in our namespace whose ca.crt verifies it.
  caConfigMap: ""
  # metrics-server's default certificate is self-signed and cannot be verified.
  insecureTLS: false

kubevirtNamespace: kubevirt
metricResolution: 15s
sampleAge: 5s
window: 60s
cpuMode: auto
logFormat: text

# Take Succeeded launcher pods out of their group in these namespaces, by removing labels.
releaseFinishedPods:
  enabled: false
  namespaces: []

# Read samples from Prometheus, Thanos or Mimir instead of scraping virt-handler.
prometheus:
  url: ""
  # A ConfigMap whose ca.crt verifies it.
  caConfigMap: ""
  # A Secret whose `token` is sent as a bearer token.
  tokenSecret: ""
  tenant: ""

# For control planes that cannot reach the pod network. Both ports must then be free on the nodes.
hostNetwork: false
# 6443 by default, or 10261 with hostNetwork, since kube-apiserver often has 6443.
securePort: null
service:
  port: 443

# The adapter's own metrics.
metrics:
  enabled: false
  port: 10262

# Needs the Prometheus operator. Turns `metrics` on.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Have cert-manager issue the serving certificate. The issuer must put its CA in ca.crt.
certManager:
  enabled: false
  # Name and kind. By default the chart makes a CA of its own.
  issuerRef: {}

# Admits traffic to our ports only. Peers are NetworkPolicy `from` entries; none means anyone.
networkPolicy:
  enabled: false
  apiPeers: []
  metricsPeers: []

# Enough for 3,000 VMs. For 10,000, request 200m and 256Mi: see docs/performance.md.
resources:
  requests:
    cpu: 50m
    memory: 128Mi

priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
podAnnotations: {}
