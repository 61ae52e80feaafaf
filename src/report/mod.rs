//! One verdict with all that is shown beside it, and its views. No view reads the host.

pub mod json;
pub mod page;
pub mod readyz;
pub mod table;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use strum::{Display, VariantArray};

use crate::facts::{Facts, PciAddress};
use crate::verdict::{Gate, JudgedGpu, Staleness, Status, Verdict};

#[derive(Clone, Debug)]
pub struct Report {
    pub node: String,
    pub simulated: bool,
    pub scan: Scan,
    /// `None` from `check`, whose output depends on the host alone.
    pub run: Option<Run>,
}

/// What one look at the host came to.
#[derive(Clone, Debug)]
pub struct Scan {
    pub verdict: Verdict,
    /// `None` when the verdict is stale.
    pub facts: Option<Facts>,
    pub sources: Sources,
    /// NVML is being asked, and may yet close a gate.
    pub awaits_nvml: bool,
    pub expected_gpus: Option<u16>,
    pub maintenance: Option<bool>,
    pub boot_time: Option<u64>,
}

impl Scan {
    pub fn stale(why: Staleness) -> Self {
        Self {
            verdict: Verdict::stale(why),
            facts: None,
            sources: Sources::new(),
            awaits_nvml: false,
            expected_gpus: None,
            maintenance: None,
            boot_time: None,
        }
    }

    pub fn driver_version(&self) -> Option<&str> {
        self.facts.as_ref()?.driver.as_ref()?.version.as_deref()
    }
}

/// Whether each source that is in use worked.
pub type Sources = BTreeMap<SourceName, bool>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum SourceName {
    Pci,
    Modules,
    Mdev,
    Processes,
    FabricConfig,
    WorkloadFile,
    Nvml,
    Kubernetes,
    Uevents,
    Files,
    Mounts,
}

/// What a running exporter knows about itself.
#[derive(Clone, Debug)]
pub struct Run {
    pub started: SystemTime,
    pub interval: Duration,
    /// When the last finished scan ended, and how long it took.
    pub last_scan: Option<(SystemTime, Duration)>,
    pub config_error: Option<String>,
    pub history: History,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// Oldest first.
    pub recent: VecDeque<Transition>,
    /// How often each gate has changed, and since when it has been as it is.
    pub gates: BTreeMap<Gate, (u64, SystemTime)>,
    pub role_changed: Option<SystemTime>,
}

#[derive(Clone, Debug)]
pub struct Transition {
    pub time: SystemTime,
    pub gate: Gate,
    /// `None` for the first verdict.
    pub from: Option<Status>,
    pub to: Status,
    /// What closed the gate; `None` if it opened.
    pub cause: Option<Cause>,
}

#[derive(Clone, Debug)]
pub struct Cause {
    pub reason: &'static str,
    pub address: Option<PciAddress>,
    pub message: String,
}

/// The node's status in words.
fn headline(status: Status) -> &'static str {
    match status {
        Status::Fail => "not ready",
        Status::Unknown => "unknown",
        Status::Pass | Status::NotApplicable => "ready",
    }
}

fn gpu_headline(gpu: &JudgedGpu) -> &'static str {
    if gpu.status == Status::NotApplicable { "ignored" } else { headline(gpu.status) }
}

/// `None` if it cannot be told.
pub fn host_vgpu_mode(gpu: &JudgedGpu) -> Option<String> {
    Some(gpu.plan.mode.as_ref().ok()?.map_or_else(|| "none".into(), |(mode, _)| mode.to_string()))
}

/// A driver for people to read.
fn driver_name(driver: &crate::facts::Reading<String>) -> &str {
    driver.known().map_or("?", |name| name.map_or("none", String::as_str))
}

/// A value for people to read, or `?`.
fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "?".into(), |value| value.to_string())
}
