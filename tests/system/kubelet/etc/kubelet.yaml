apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
clusterDomain: cluster.local
clusterDNS: [10.0.2.15]
resolvConf: ""
makeIPTablesUtilChains: false
# Only the API server can reach it: the suite's network has nothing else.
authentication:
  anonymous:
    enabled: true
  webhook:
    enabled: false
authorization:
  mode: AlwaysAllow
# The guest has no disk to watch.
localStorageCapacityIsolation: false
evictionHard:
  memory.available: 10Mi
