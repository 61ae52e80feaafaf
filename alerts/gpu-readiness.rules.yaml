# Prometheus rules for gpu-readiness-exporter. docs/monitoring.md explains the delays and severities.
#
# A node is identified by (cluster, job, namespace, node), never by `instance` or `pod`, which change
# when a pod is replaced. A rule that names itself reads its previous result: that is its memory.
groups:
  # One group, in this order, because each rule reads what the ones above it have just written.
  - name: gpu-readiness
    interval: 30s
    rules:
      # --- What is known about each node --------------------------------------------------------------

      # The node behind each target: the target's `node` label, else the name that the exporter gives.
      # A target that is down keeps its name. One that never answered is recognised by its job.
      # topk keeps one name per target, as a second would fail the joins below for the whole fleet.
      - record: instance:gpu_readiness_node:info
        expr: |
          topk by (cluster, job, instance) (1, group by (cluster, job, namespace, instance, node) (
            gpu_readiness_node_info{node!=""}
            or label_replace(gpu_readiness_node_info{node=""}, "node", "$1", "nodename", "(.*)")
            or on (cluster, job, instance)
              (instance:gpu_readiness_node:info and on (cluster, job, instance) up == 0)
            or on (cluster, job, instance) (
              up{job=~".*gpu.readiness.*", node!=""} == 0
              or label_replace(up{job=~".*gpu.readiness.*", node=""} == 0, "node", "$1", "instance", "(.*)")
            )
          ))

      - record: node:gpu_readiness_up:max
        expr: |
          max by (cluster, job, namespace, node) (
            instance:gpu_readiness_node:info
            * on (cluster, job, instance) group_left max by (cluster, job, instance) (up)
          )

      # Nodes that are still part of the fleet. The window spans the gap between two pods.
      - record: node:gpu_readiness_known:info
        expr: group by (cluster, job, namespace, node) (last_over_time(node:gpu_readiness_up:max[5m]))

      - record: node:gpu_readiness_start_timestamp_seconds:max
        expr: |
          max by (cluster, job, namespace, node) (
            gpu_readiness_start_timestamp_seconds
            * on (cluster, job, instance) group_left (node) instance:gpu_readiness_node:info
          )

      # The verdict, absent while there is none. A new exporter says "ready" before NVML has answered,
      # so that word counts only after a minute. Ages are taken on the host's own clock.
      - record: node:gpu_readiness_ready:min
        expr: |
          min by (cluster, job, namespace, node) (
            (
              gpu_readiness_ready
              unless (
                gpu_readiness_ready == 1
                and gpu_readiness_last_scan_timestamp_seconds - gpu_readiness_start_timestamp_seconds < 1 * 60
              )
            )
            * on (cluster, job, instance) group_left (node) instance:gpu_readiness_node:info
          )

      # What keeps the node from being ready. The last findings stand until there is a new verdict.
      - record: node_gpu:gpu_readiness_finding:blocking
        expr: |
          group by (cluster, job, namespace, node, pci_address, check, reason) (
            gpu_readiness_finding{blocking="true"}
            * on (cluster, job, instance) group_left (node) instance:gpu_readiness_node:info
          )
          or (
            node_gpu:gpu_readiness_finding:blocking
            and on (cluster, job, node) node:gpu_readiness_known:info
            unless on (cluster, job, node) node:gpu_readiness_ready:min
          )

      # A restarted exporter does not know that a GPU was ever there, so Prometheus remembers for it.
      # The value is the start time of the exporter that missed the GPU. The memory ends when that same
      # exporter withdraws the finding, the GPU is back, a count is declared, or a day after the restart.
      - record: node_gpu:gpu_readiness_finding:lost
        expr: |
          max by (cluster, job, namespace, node, pci_address, check, reason) (
            gpu_readiness_finding{reason="gpu_missing", pci_address!=""}
            * ignoring (check, reason, status, blocking, pci_address) group_left gpu_readiness_start_timestamp_seconds
            * on (cluster, job, instance) group_left (node) instance:gpu_readiness_node:info
          )
          or (
            node_gpu:gpu_readiness_finding:lost
            and on (cluster, job, node) node:gpu_readiness_known:info
            unless node_gpu:gpu_readiness_finding:lost
              == ignoring (check, reason, pci_address) group_left node:gpu_readiness_start_timestamp_seconds:max
            unless on (cluster, job, node, pci_address)
              gpu_readiness_gpu_info * on (cluster, job, instance) group_left (node) instance:gpu_readiness_node:info
            unless on (cluster, job, node)
              (instance:gpu_readiness_node:info and on (cluster, job, instance) gpu_readiness_gpus_expected)
            unless on (cluster, job, node) time() - node:gpu_readiness_start_timestamp_seconds:max > 1440 * 60
          )

      # Losing a role is no change of role: an inferred one goes with the very binding that broke.
      - record: node_role:gpu_readiness_gpu_info:count
        expr: |
          count by (cluster, job, namespace, node, role) (
            group by (cluster, job, namespace, node, role, pci_address) (
              gpu_readiness_gpu_info{role!=""}
              * on (cluster, job, instance) group_left (node) instance:gpu_readiness_node:info
            )
          )

      # Maintenance, a boot or a change of role, now. A role that came with a restart of the exporter
      # is seen only here, as a role that has gained GPUs.
      - record: node:gpu_readiness_planned_change:info
        expr: |
          group by (cluster, job, namespace, node) (
            instance:gpu_readiness_node:info and on (cluster, job, instance) (
              gpu_readiness_maintenance == 1
              or gpu_readiness_last_scan_timestamp_seconds - gpu_readiness_boot_timestamp_seconds < 5 * 60
              or gpu_readiness_last_scan_timestamp_seconds - gpu_readiness_role_last_change_timestamp_seconds < 2 * 60
            )
            or (
              node_role:gpu_readiness_gpu_info:count
              and on (cluster, job, node) last_over_time(node_role:gpu_readiness_gpu_info:count[10m] offset 1m)
              unless node_role:gpu_readiness_gpu_info:count
                <= last_over_time(node_role:gpu_readiness_gpu_info:count[10m] offset 1m)
            )
          )

      # 1 while the node is owed the long delay: for ten minutes after a planned change (it may look
      # ready before the old driver is taken down), and from then until it is ready. A node that is new,
      # or was silent for five minutes (it may have rebooted), starts at 1.
      - record: node:gpu_readiness_provisioning:bool
        expr: |
          last_over_time(node:gpu_readiness_planned_change:info[10m])
          or (node:gpu_readiness_ready:min == 1) * 0
          or (node:gpu_readiness_provisioning:bool and last_over_time(node:gpu_readiness_ready:min[5m]))
          or node:gpu_readiness_ready:min + 1

      # vgpu-devices is left out: it opens and closes as VMs come and go.
      - record: node_gate:gpu_readiness_gate_transitions_total:max
        expr: |
          max by (cluster, job, namespace, node, gate) (
            gpu_readiness_gate_transitions_total{gate!="vgpu-devices"}
            * on (cluster, job, instance) group_left (node) instance:gpu_readiness_node:info
          )

      # A healthy host need not have NVML, visible processes or a valid Fabric Manager file; where a role
      # needs the last two, their failure closes a gate. The second half spans a restart.
      - record: node_source:gpu_readiness_source_success:failing
        expr: |
          group by (cluster, job, namespace, node, source) (
            (gpu_readiness_source_success{source!~"nvml|processes|fabric_config"} == 0)
            * on (cluster, job, instance) group_left (node) instance:gpu_readiness_node:info
          )
          or (
            node_source:gpu_readiness_source_success:failing
            and on (cluster, job, node) last_over_time(node:gpu_readiness_ready:min[5m])
            unless on (cluster, job, node) node:gpu_readiness_ready:min
          )

      # Nodes that have paged and have not been seen ready since. Only a verdict, or the node's leaving
      # the fleet, ends a page: a restart, a reboot or a cordon does not.
      - record: node:gpu_readiness_paged:info
        expr: |
          node:gpu_readiness_known:info
          and on (cluster, job, node) ALERTS{alertname=~"GPUReadinessNode(NotReady|Regressed)", alertstate="firing"}
          unless node:gpu_readiness_ready:min == 1

      - record: node_gpu:gpu_readiness_finding:paged
        expr: node_gpu:gpu_readiness_finding:blocking and on (cluster, job, node) node:gpu_readiness_paged:info

      # --- Causes -------------------------------------------------------------------------------------
      # Each starts after its node's page and, by standing above it, ends first. So Alertmanager never
      # holds a cause without the page that inhibits it.

      - alert: GPUReadinessGPUMissing
        expr: |
          node_gpu:gpu_readiness_finding:paged{reason=~"no_gpus|gpu_missing"}
          or (
            node_gpu:gpu_readiness_finding:lost
            and on (cluster, job, node) last_over_time(node:gpu_readiness_ready:min[5m]) == 1
          )
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A GPU is missing from the PCI bus.
          description: >-
            {{ $labels.node }} lacks {{ or $labels.pci_address "a GPU" }} ({{ $labels.reason }}).
            Look for the cause in dmesg, or declare the new count with --expect-gpus.
          runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessGPUMissing.md

      - alert: GPUReadinessModuleNotLoaded
        expr: node_gpu:gpu_readiness_finding:paged{reason=~"module_not_loaded|vgpu_module_not_loaded"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: An NVIDIA kernel module is not loaded.
          description: >-
            {{ $labels.node }} lacks a kernel module that its role needs ({{ $labels.reason }}).
            Load it, or install the driver for the running kernel.
          runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessModuleNotLoaded.md

      - alert: GPUReadinessVFsMissing
        expr: node_gpu:gpu_readiness_finding:paged{reason=~"sriov_unavailable|vfs_disabled|vfs_incomplete|vfs_not_bound"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A GPU has fewer usable VFs than expected.
          description: >-
            {{ $labels.pci_address }} on {{ $labels.node }} is short of VFs ({{ $labels.reason }}).
            Enable them with sriov-manage, which disturbs the GPU's running VMs.
          runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessVFsMissing.md

      - alert: GPUReadinessVGPUParentsMissing
        expr: node_gpu:gpu_readiness_finding:paged{reason=~"parents_missing|parents_incomplete"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A GPU is not registered for vGPUs.
          description: >-
            {{ $labels.pci_address }} on {{ $labels.node }} is short of vGPU parents ({{ $labels.reason }}).
            Run nvidia-vgpud again.
          runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessVGPUParentsMissing.md

      - alert: GPUReadinessVFIOBindingLost
        expr: node_gpu:gpu_readiness_finding:paged{check="vfio_binding", reason!="sysfs_unreadable"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A passthrough GPU is not on a VFIO driver.
          description: >-
            {{ $labels.pci_address }} on {{ $labels.node }} is not on a VFIO driver ({{ $labels.reason }}).
            Disable any VFs and bind it to vfio-pci.
          runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessVFIOBindingLost.md

      - alert: GPUReadinessIOMMUGroupUnusable
        expr: node_gpu:gpu_readiness_finding:paged{reason=~"iommu_disabled|iommu_group_not_viable"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A GPU has no IOMMU group that a VM can use.
          description: >-
            {{ $labels.pci_address }} on {{ $labels.node }} has no usable IOMMU group ({{ $labels.reason }}).
            It needs the IOMMU on, and no other device of its group on a host driver.
          runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessIOMMUGroupUnusable.md

      - alert: GPUReadinessFabricManagerDown
        expr: node_gpu:gpu_readiness_finding:paged{reason=~"fabric_manager_not_running|nvlsm_not_running"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Fabric Manager is not running.
          description: >-
            Nothing manages the NVLink fabric of {{ $labels.node }} ({{ $labels.reason }}).
            Start nvidia-fabricmanager.
          runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessFabricManagerDown.md

      - alert: GPUReadinessFabricModeWrong
        expr: node_gpu:gpu_readiness_finding:paged{reason=~"fabric_mode_mismatch|fabric_restart_needed"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Fabric Manager is in the wrong mode.
          description: >-
            Fabric Manager's mode on {{ $labels.node }} does not suit its role ({{ $labels.reason }}).
            Set FABRIC_MODE and restart it, which disturbs running workloads.
          runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessFabricModeWrong.md

      - alert: GPUReadinessScanStale
        expr: node_gpu:gpu_readiness_finding:paged{reason="scan_stale"}
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The exporter's scan of the host is stuck.
          description: >-
            No scan of {{ $labels.node }} finishes, so all its gates are closed.
            Look in dmesg for a hung driver or mount.
          runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessScanStale.md

      # --- Trouble that does not keep a gate closed ---------------------------------------------------

      # Six transitions are three outages. One fault moves several gates, so they share one alert.
      - alert: GPUReadinessGateFlapping
        expr: |
          max without (gate) (increase(node_gate:gpu_readiness_gate_transitions_total:max[30m])) >= 6
          unless max_over_time(node:gpu_readiness_provisioning:bool[30m]) == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A readiness gate keeps opening and closing.
          description: >-
            A gate on {{ $labels.node }} has changed {{ printf "%.0f" $value }} times in 30 minutes.
            The exporter's log gives the reason for each change.
          runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessGateFlapping.md

      # A reboot looks the same from here, so this waits as long as provisioning does.
      - alert: GPUReadinessExporterDown
        expr: last_over_time(node:gpu_readiness_up:max[5m]) == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The exporter cannot be scraped.
          description: >-
            The exporter on {{ $labels.node }} does not answer, so its GPUs are unwatched
            and whatever waits on its gates cannot start. Check the host, then the exporter's log.
          runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessExporterDown.md

      - alert: GPUReadinessConfigReloadFailed
        expr: |
          group by (cluster, job, namespace, node) (
            instance:gpu_readiness_node:info
            and on (cluster, job, instance) gpu_readiness_config_last_reload_successful == 0
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The exporter rejected its new config file.
          description: >-
            The exporter on {{ $labels.node }} still uses its previous config, and would not start with this one.
            Its log names the mistake.
          runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessConfigReloadFailed.md

      # Later than either page, which inhibits it where the same fault also closes a gate.
      - alert: GPUReadinessSourceFailing
        expr: node_source:gpu_readiness_source_success:failing
        for: 35m
        labels:
          severity: warning
        annotations:
          summary: One of the exporter's sources keeps failing.
          description: >-
            The exporter on {{ $labels.node }} cannot use its source "{{ $labels.source }}".
            Its log gives the error.
          runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessSourceFailing.md

      # --- Pages --------------------------------------------------------------------------------------
      # At most one per node. The findings are in the description because as labels they would restart
      # the delay, and page again, whenever the reason changed.

      - alert: GPUReadinessNodeRegressed
        expr: |
          (
            last_over_time(node:gpu_readiness_ready:min[2m]) == 0 and node:gpu_readiness_provisioning:bool == 0
            or node:gpu_readiness_paged:info
          )
          unless on (cluster, job, node) ALERTS{alertname="GPUReadinessNodeNotReady", alertstate="firing"}
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A node that was ready can no longer serve its GPUs.
          description: &findings |-
            {{ $labels.node }} cannot serve its GPUs.
            {{- range printf "node_gpu:gpu_readiness_finding:blocking{cluster=%q, job=%q, node=%q}" $labels.cluster $labels.job $labels.node
              | query | sortByLabel "reason" | sortByLabel "pci_address" }}
            {{- $at := .Labels.pci_address }}{{ $r := .Labels.reason }}
            {{ or $at "node" }}: {{ $r }}. Fix:
            {{- if eq $r "no_gpus" }} see whether `lspci -d 10de:` lists a GPU, and that not all are ignored.
            {{- else if eq $r "gpu_missing" }} look for the cause in dmesg; if it was removed on purpose, ignore it or lower --expect-gpus.
            {{- else if eq $r "annotation_invalid" }} correct the Node's gpu-readiness/ annotations.
            {{- else if eq $r "workload_undeclared" }} declare the role with --workload or the nvidia.com/gpu.workload.config label, which the exporter must be able to read.
            {{- else if eq $r "module_not_loaded" }} run `modprobe nvidia`, or mend the driver pod.
            {{- else if eq $r "vgpu_module_not_loaded" }} run `modprobe nvidia_vgpu_vfio`; only the vGPU host driver has it.
            {{- else if eq $r "vgpu_daemon_not_running" }} start nvidia-vgpu-mgr.
            {{- else if eq $r "processes_not_visible" }} give the exporter the host's /proc.
            {{- else if eq $r "gpu_unbound" "wrong_driver" }} bind {{ $at }} to
              {{- if eq .Labels.check "vfio_binding" }} vfio-pci{{ else }} nvidia{{ end }} (stops whatever uses it).
            {{- else if eq $r "nvml_version_mismatch" }} reboot, so that the module matches the libraries (stops its workloads).
            {{- else if eq $r "gpu_lost" }} look for Xid errors in dmesg, then power-cycle the node (stops its workloads).
            {{- else if eq $r "iommu_disabled" }} turn the IOMMU on in the firmware and on the kernel command line (needs a reboot).
            {{- else if eq $r "vfs_left_enabled" }} run `sriov-manage -d {{ $at }}` (stops its vGPUs), then bind it to vfio-pci.
            {{- else if eq $r "iommu_group_not_viable" }} unbind the others in /sys/bus/pci/devices/{{ $at }}/iommu_group/devices if the host can spare them, or move the card.
            {{- else if eq $r "sriov_unavailable" }} turn SR-IOV on in the firmware, and the GPU's display mode off (needs a reboot).
            {{- else if eq $r "vfs_disabled" "pf_on_stub" }} run `sriov-manage -e {{ $at }}`.
            {{- else if eq $r "vfs_incomplete" "vfs_not_bound" }} run `sriov-manage -d {{ $at }}`, then `-e` (stops its vGPUs).
            {{- else if eq $r "parents_missing" "parents_incomplete" }} run nvidia-vgpud again.
            {{- else if eq $r "no_vgpu_devices" }} create vGPUs on {{ $at }}.
            {{- else if eq $r "nvswitch_wrong_driver" }} bind {{ $at }} to the driver that the fabric mode needs (disturbs NVLink users).
            {{- else if eq $r "fabric_mode_undeclared" }} declare the fabric with --fabric-mode.
            {{- else if eq $r "fabric_config_missing" "fabric_config_invalid" }} correct fabricmanager.cfg, or name it with --fabric-config.
            {{- else if eq $r "fabric_mode_mismatch" }} set FABRIC_MODE for the role and restart Fabric Manager (disturbs NVLink users).
            {{- else if eq $r "fabric_restart_needed" }} restart Fabric Manager (disturbs NVLink users).
            {{- else if eq $r "fabric_manager_not_running" }} start nvidia-fabricmanager.
            {{- else if eq $r "nvlsm_not_running" }} install nvlsm, load ib_umad and restart Fabric Manager (disturbs NVLink users).
            {{- else if eq $r "sysfs_unreadable" }} give the exporter the host's /sys, readable.
            {{- else if eq $r "scan_stale" }} look in dmesg for a hung driver or mount.
            {{- else }} run `gpu-readiness-exporter check` on the node.
            {{- end }}
            {{- end }}
          runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessNodeRegressed.md

      - alert: GPUReadinessNodeNotReady
        expr: |
          (last_over_time(node:gpu_readiness_ready:min[5m]) == 0 or node:gpu_readiness_paged:info)
          unless on (cluster, job, node) ALERTS{alertname="GPUReadinessNodeRegressed", alertstate="firing"}
        for: 30m
        labels:
          severity: critical
        annotations:
          summary: A node has not been ready for longer than provisioning takes.
          description: *findings
          runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessNodeNotReady.md
