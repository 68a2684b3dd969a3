# gke or openshift, whose nodes need other paths or labels. Empty for any other.
platform: ""

image:
  # Where you pushed or imported the result of `make image`.
  repository: localhost/cudafit
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The hook's settings, with the keys of config.toml. Paths are the node's. For example:
#   config:
#     audit: true     # decide and log, but change no container
#     image_policy: [{image: "team/legacy-*", policy: host}]
#     driver_root: /run/nvidia/driver
#     compat_dirs: [/opt/cuda-compat]
config: {}

# Compat sets for the containers whose CUDA runtime is newer than their node's driver. They are NVIDIA's,
# under NVIDIA's licence. A node keeps them in config.compat_store, or else in /var/lib/cudafit/compat.
compat:
  # Images that hold a set, which the kubelet pulls with imagePullSecrets. Nothing in them is run.
  # The set of an image that leaves this list leaves the nodes. For example:
  #   images: [nvidia/cuda:13.0.2-base-ubuntu24.04]
  images: []
  pullPolicy: IfNotPresent
  # For each image's container, which copies the set and then sleeps.
  resources:
    requests:
      cpu: 5m
      memory: 16Mi
    limits:
      cpu: "1"
      memory: 256Mi

# The node's directory for the hook. It must be writable, and not mounted noexec.
# If empty, /opt/cudafit, or /home/kubernetes/bin/cudafit on gke.
installDir: ""

nri:
  socket: /var/run/nri/nri.sock
  # The plugin's place among the node's NRI plugins. It sees the devices that earlier ones add.
  index: 90

# /metrics, /healthz and /readyz.
metrics:
  # All of the pod's addresses if empty. Name one only with hostNetwork.
  address: ""
  port: 9477
  # Mark the pods with prometheus.io/scrape and prometheus.io/port.
  annotations: true
  # Needs the Prometheus operator.
  podMonitor:
    enabled: false
    labels: {}

# The metrics name the images of all tenants, so only the release's own namespace and these may read them.
networkPolicy:
  enabled: true
  namespaces: [monitoring, prometheus, gmp-system, openshift-monitoring, openshift-user-workload-monitoring]

# The node's network lets the plugin start before the cluster's is up. Since two pods cannot share
# the port, an upgrade then stops the old pod first.
hostNetwork: false

# Every Linux node by default. With the GPU operator, add nvidia.com/gpu.present: "true".
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
# GPU nodes are often tainted, and the plugin should be there before any pod that tolerates a taint.
tolerations:
  - operator: Exists
priorityClassName: system-node-critical

# The runtime waits for the plugin at each container's creation, so the CPU limit is generous. The memory limit
# has room for a compat set on its way into the store, which counts in full where that is a tmpfs.
resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    cpu: 500m
    memory: 512Mi

# Root's id opens the runtime's socket and owns the hook. No capability is needed.
# The containers of compat.images get the same, as the user nobody.
securityContext:
  runAsUser: 0
  runAsGroup: 0
  privileged: false
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault

# How many nodes are upgraded at once: a number or a percentage.
upgradeAtOnce: 25%

podAnnotations: {}
podLabels: {}
