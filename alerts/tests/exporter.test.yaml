# Warnings about a node whose gates may all be open.
rule_files: [../gpu-readiness.rules.yaml]
evaluation_interval: 1m

tests:
  - name: three short outages in half an hour are one alert, however many gates moved
    interval: 1m
    input_series:
      - series: up{job="gpus", instance="a:10940"}
        values: 1x120
      - series: gpu_readiness_node_info{job="gpus", instance="a:10940", nodename="gpu-07"}
        values: 1x120
      - series: gpu_readiness_ready{job="gpus", instance="a:10940"}
        values: 1x39 0 1 0 1 0 1x75
      - series: gpu_readiness_gate_transitions_total{job="gpus", instance="a:10940", gate="driver"}
        values: 0x39 1+1x5 6x74
      - series: gpu_readiness_gate_transitions_total{job="gpus", instance="a:10940", gate="vgpu-manager"}
        values: 0x39 1+1x5 6x74
    alert_rule_test:
      - {eval_time: 44m, alertname: GPUReadinessGateFlapping, exp_alerts: []}
      - eval_time: 47m
        alertname: GPUReadinessGateFlapping
        exp_alerts:
          - exp_labels: {severity: warning, job: gpus, node: gpu-07}
            exp_annotations:
              summary: A readiness gate keeps opening and closing.
              description: >-
                A gate on gpu-07 has changed 6 times in 30 minutes. The exporter's log gives the reason for each
                change.
              runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessGateFlapping.md
      - {eval_time: 72m, alertname: GPUReadinessGateFlapping, exp_alerts: []}

  - name: gates that move during maintenance are not flapping
    interval: 1m
    input_series:
      - series: up{job="gpus", instance="a:10940"}
        values: 1x120
      - series: gpu_readiness_node_info{job="gpus", instance="a:10940", nodename="gpu-07"}
        values: 1x120
      - series: gpu_readiness_ready{job="gpus", instance="a:10940"}
        values: 1x39 0 1 0 1 0 1x75
      - series: gpu_readiness_gate_transitions_total{job="gpus", instance="a:10940", gate="driver"}
        values: 0x39 1+1x5 6x74
      - series: gpu_readiness_maintenance{job="gpus", instance="a:10940"}
        values: 0x38 1x7 0x73
    promql_expr_test:
      - eval_time: 1h
        expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        exp_samples: []

  - name: an exporter that stops answering is named after its node, whatever its job
    interval: 1m
    input_series:
      - series: up{job="gpus", instance="a:10940"}
        values: 1x9 0x99 1x10
      - series: gpu_readiness_node_info{job="gpus", instance="a:10940", nodename="gpu-07"}
        values: 1x9 stale _x99 1x10
    alert_rule_test:
      - {eval_time: 39m, alertname: GPUReadinessExporterDown, exp_alerts: []}
      - eval_time: 109m
        alertname: GPUReadinessExporterDown
        exp_alerts:
          - exp_labels: {severity: warning, job: gpus, node: gpu-07}
            exp_annotations:
              summary: The exporter cannot be scraped.
              description: >-
                The exporter on gpu-07 does not answer, so its GPUs are unwatched and whatever waits on its gates
                cannot start. Check the host, then the exporter's log.
              runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessExporterDown.md
      - {eval_time: 110m, alertname: GPUReadinessExporterDown, exp_alerts: []}

  - name: an exporter that never answered is found by its job
    interval: 1m
    input_series:
      - series: up{job="gpu-readiness", instance="a:10940"}
        values: 0x120
    alert_rule_test:
      - eval_time: 31m
        alertname: GPUReadinessExporterDown
        exp_alerts:
          - exp_labels: {severity: warning, job: gpu-readiness, node: "a:10940"}
            exp_annotations:
              summary: The exporter cannot be scraped.
              description: >-
                The exporter on a:10940 does not answer, so its GPUs are unwatched and whatever waits on its gates
                cannot start. Check the host, then the exporter's log.
              runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessExporterDown.md

  - name: pods that never answer are one alert for their node
    interval: 1m
    input_series:
      - series: up{job="gpu-readiness-exporter", node="gpu-07", instance="10.0.0.1:10940"}
        values: 0x19 stale
      - series: up{job="gpu-readiness-exporter", node="gpu-07", instance="10.0.0.2:10940"}
        values: _x22 0x98
    alert_rule_test:
      - eval_time: 31m
        alertname: GPUReadinessExporterDown
        exp_alerts:
          - exp_labels: {severity: warning, job: gpu-readiness-exporter, node: gpu-07}
            exp_annotations:
              summary: The exporter cannot be scraped.
              description: >-
                The exporter on gpu-07 does not answer, so its GPUs are unwatched and whatever waits on its gates
                cannot start. Check the host, then the exporter's log.
              runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessExporterDown.md

  - name: another program that is down in the same job is not an exporter
    interval: 1m
    input_series:
      - series: up{job="gpus", instance="a:10940"}
        values: 1x120
      - series: gpu_readiness_node_info{job="gpus", instance="a:10940", nodename="gpu-07"}
        values: 1x120
      - series: up{job="gpus", instance="a:9100"}
        values: 0x120
    promql_expr_test:
      - eval_time: 1h
        expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        exp_samples: []

  - name: a rejected config file warns until it is corrected
    interval: 1m
    input_series:
      - series: up{job="gpus", instance="a:10940"}
        values: 1x120
      - series: gpu_readiness_node_info{job="gpus", instance="a:10940", nodename="gpu-07"}
        values: 1x120
      - series: gpu_readiness_config_last_reload_successful{job="gpus", instance="a:10940"}
        values: 1x9 0x19 1x90
    alert_rule_test:
      - {eval_time: 19m, alertname: GPUReadinessConfigReloadFailed, exp_alerts: []}
      - eval_time: 21m
        alertname: GPUReadinessConfigReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: gpus, node: gpu-07}
            exp_annotations:
              summary: The exporter rejected its new config file.
              description: >-
                The exporter on gpu-07 still uses its previous config, and would not start with this one. Its log
                names the mistake.
              runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessConfigReloadFailed.md
      - {eval_time: 30m, alertname: GPUReadinessConfigReloadFailed, exp_alerts: []}

  - name: a source that keeps failing warns, across a restart, until it works
    interval: 1m
    input_series:
      - series: up{job="gpus", instance="a:10940"}
        values: 1x19 0x1 1x98
      - series: gpu_readiness_node_info{job="gpus", instance="a:10940", nodename="gpu-07"}
        values: 1x19 stale _ 1x98
      - series: gpu_readiness_ready{job="gpus", instance="a:10940"}
        values: 1x19 stale _ 1x98
      - series: gpu_readiness_source_success{job="gpus", instance="a:10940", source="kubernetes"}
        values: 0x19 stale _ 0x27 1x70
    alert_rule_test:
      - {eval_time: 34m, alertname: GPUReadinessSourceFailing, exp_alerts: []}
      - eval_time: 36m
        alertname: GPUReadinessSourceFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: gpus, node: gpu-07, source: kubernetes}
            exp_annotations:
              summary: One of the exporter's sources keeps failing.
              description: >-
                The exporter on gpu-07 cannot use its source "kubernetes". Its log gives the error.
              runbook_url: https://github.com/gpu-readiness-exporter/gpu-readiness-exporter/blob/main/docs/runbooks/GPUReadinessSourceFailing.md
      - {eval_time: 50m, alertname: GPUReadinessSourceFailing, exp_alerts: []}
