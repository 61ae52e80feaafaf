//! The JSON of `check --output json` and `/api/v1/status`. An unknown value is `null`, never 0.

use std::fmt::Display;
use std::time::SystemTime;

use serde_json::{Value, json};

use super::{Report, Transition, host_vgpu_mode};
use crate::verdict::{Finding, JudgedGpu};

pub fn encode(report: &Report) -> String {
    let (scan, verdict) = (&report.scan, &report.scan.verdict);
    let switches = scan.facts.iter().flat_map(|facts| facts.switches());
    let mut document = json!({
        "version": 1,
        "node": report.node,
        "ready": verdict.ready(),
        "status": verdict.status().to_string(),
        "simulated": report.simulated,
        "workload": name(verdict.workload.map(|workload| workload.role)),
        "workload_source": name(verdict.workload.map(|workload| workload.source)),
        "gates": object(verdict.gates.iter().map(|(gate, status)| (gate, status.to_string()))),
        "findings": Value::from_iter(verdict.findings.iter().map(finding)),
        "gpus": Value::from_iter(verdict.gpus.iter().map(gpu)),
        "nvswitches": Value::from_iter(switches.map(|switch| json!({
            "pci_address": switch.address,
            "driver": switch.driver.found(),
        }))),
        "driver_version": scan.driver_version(),
        "maintenance": scan.maintenance,
        "sources": object(scan.sources.iter().map(|(source, &worked)| (source, worked))),
    });
    if let Some(run) = &report.run {
        document["last_scan"] = json!(run.last_scan.map(|(ended, _)| time(ended)));
        document["config_error"] = json!(run.config_error);
        document["history"] = run.history.recent.iter().map(transition).collect();
    }
    escape_controls(&format!("{document:#}\n"))
}

fn finding(finding: &Finding) -> Value {
    let explanation = finding.explain();
    json!({
        "check": finding.check.to_string(),
        "status": finding.reason.status().to_string(),
        "reason": finding.reason.code(),
        "blocking": finding.blocking,
        "pci_address": finding.address,
        "message": explanation.message,
        "hint": explanation.hint(),
        "command": explanation.command,
    })
}

fn gpu(gpu: &JudgedGpu) -> Value {
    let facts = &gpu.facts;
    json!({
        "pci_address": facts.address,
        "device_id": facts.device_id.to_string(),
        "model": facts.model,
        "role": name(gpu.plan.role),
        "status": gpu.status.to_string(),
        "driver": facts.driver.found(),
        "iommu_group": facts.iommu_group.found().map(|group| &group.id),
        "host_vgpu_mode": host_vgpu_mode(gpu),
        "vfs_enabled": facts.vfs_enabled(),
        "vfs_expected": gpu.plan.vfs_expected(facts),
        "vfs_capacity": facts.total_vfs.found(),
        "mdev_parents": facts.mdev_parents(),
        "vendor_vfio_vfs": facts.vendor_vfio_types().ok().map(|types| types.len()),
        "vgpu_devices": facts.vgpus().ok().map(|types| types.len()),
    })
}

fn transition(transition: &Transition) -> Value {
    let cause = transition.cause.as_ref();
    json!({
        "time": time(transition.time),
        "gate": transition.gate.to_string(),
        "from": name(transition.from),
        "to": transition.to.to_string(),
        "reason": cause.map(|cause| cause.reason),
        "pci_address": cause.and_then(|cause| cause.address),
        "message": cause.map(|cause| &cause.message),
    })
}

fn name(value: Option<impl Display>) -> Option<String> {
    value.map(|value| value.to_string())
}

fn object(entries: impl Iterator<Item = (impl Display, impl Into<Value>)>) -> Value {
    entries.map(|(key, value)| (key.to_string(), value)).collect()
}

fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

/// JSON lets DEL and the C1 controls stand as they are, but a terminal obeys them.
fn escape_controls(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => escaped += &format!("\\u{:04x}", character as u32),
            _ => escaped.push(character),
        }
    }
    escaped
}
