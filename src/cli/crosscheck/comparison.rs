//! Holds a verdict against what others say of the same host.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use super::nvidia_smi::Listed;
use crate::config::policy::Role;
use crate::monitor::Report;
use crate::monitor::snapshot::Summary;
use crate::sources::Facts;
use crate::sources::cuda_start::CudaGpu;
use crate::sources::nvml::{GpuMode, GpuState, SessionEnd};
use crate::sources::pci::PciAddress;
use crate::text::{Printable, list};
use crate::verdict::{Finding, Gate, Status, Verdict};

#[derive(Default)]
pub struct Comparison {
    compared: usize,
    disagreements: Vec<String>,
    left_out: Vec<String>,
}

impl Comparison {
    /// It passes only if nothing was left out.
    pub fn status(&self) -> Status {
        match (&self.disagreements[..], &self.left_out[..]) {
            ([], []) => Status::Pass,
            ([], _) => Status::Unknown,
            _ => Status::Fail,
        }
    }

    pub fn leave_out(&mut self, other: &str, why: impl Display) {
        self.left_out.push(format!("not compared with {other}: {why:#}"));
    }

    fn add<T: PartialEq + Display>(&mut self, what: impl Display, ours: T, other: &str, theirs: T) {
        self.compared += 1;
        if ours != theirs {
            self.disagreements.push(format!("{what}: check has {ours}, and {other} has {theirs}"));
        }
    }

    pub fn with_replay(&mut self, on_host: &Summary, replayed: &Summary) {
        let words = |it: &Summary| format!("{} ({})", it.status, list(it.findings.iter().map(|(reason, _)| reason)));
        self.add("the verdict", words(on_host), "the snapshot's replay", words(replayed));
    }

    /// `without_cuda` is the verdict that a running exporter would give.
    pub fn with_cuda(&mut self, without_cuda: &Summary, facts: &Facts) {
        let Some(answer) = &facts.cuda_start else { return };
        if without_cuda.status != Status::Pass.to_string() {
            if answer.gpus.values().any(|gpu| *gpu == CudaGpu::Works) {
                self.leave_out("CUDA", "it starts, which neither confirms nor refutes that the node is not ready");
            }
            return;
        }
        for (address, answer) in &answer.gpus {
            match answer {
                CudaGpu::Works => self.add(address, "ready", "CUDA", "ready"),
                CudaGpu::Failed(_) | CudaGpu::NoLibrary => self.add(address, "ready", "CUDA", "failed"),
                CudaGpu::Busy(_) => self.leave_out("CUDA", format!("{address} is busy")),
            }
        }
        if answer.failure().is_some() {
            self.add("the node", "ready", "CUDA", "crashed or hung");
        } else if let SessionEnd::Unavailable(why) = &answer.end {
            self.leave_out("CUDA", why);
        }
    }

    pub fn with_nvidia_smi(&mut self, report: &Report, facts: &Facts, listed: &BTreeMap<PciAddress, Listed>) {
        let on_nvidia = facts.gpus().iter().filter(|gpu| gpu.on_nvidia()).map(|gpu| gpu.address);
        let working = |is_working: bool| if is_working { "a working GPU" } else { "no working GPU" };
        for address in BTreeSet::from_iter(on_nvidia.chain(listed.keys().copied())) {
            let (ours, theirs) = (facts.nvml.state(address), listed.get(&address));
            let Some(is_working) = ours.map(|_| true).or_else(|| driver_works(&report.scan.verdict, address)) else {
                self.leave_out("nvidia-smi", format!("check cannot tell whether {address} works"));
                continue;
            };
            let their_words = match theirs.map(|theirs| &theirs.error) {
                Some(Some(error)) if is_working => error,
                error => working(error == Some(&None)),
            };
            self.add(address, working(is_working), "nvidia-smi", their_words);
            if let Some(theirs) = theirs.filter(|theirs| is_working && theirs.error.is_none()) {
                self.with_listed(report, address, ours, theirs);
            }
        }
    }

    fn with_listed(&mut self, report: &Report, address: PciAddress, ours: Option<&GpuState>, theirs: &Listed) {
        let mut add = |what: &str, ours: Option<String>, theirs: String| {
            self.add(format!("{address}, {what}"), ours.unwrap_or_else(|| "nothing".into()), "nvidia-smi", theirs);
        };
        let gpu = report.scan.verdict.gpu(address);
        add("device id", gpu.map(|gpu| gpu.facts.device_id.to_string()), theirs.device_id.clone());
        add("driver version", report.scan.driver_version().map(Into::into), theirs.driver_version.clone());
        if let Some((link, width)) = report.link(address).zip(theirs.link_width) {
            add("link width", Some(link.width.to_string()), width.to_string());
        }
        let mode = ours.and_then(|state| state.health.as_ref()?.mode);
        let promises_compute =
            gpu.is_some_and(|gpu| gpu.status == Status::Pass && gpu.plan.role == Some(Role::Container));
        if mode.is_some() || promises_compute {
            let is_prohibited = mode == Some(GpuMode::Prohibited);
            add("compute prohibited", Some(is_prohibited.to_string()), theirs.is_prohibited.to_string());
        }
        let Some(ours) = ours else { return };
        add("MIG mode", Some(ours.is_in_mig_mode.to_string()), theirs.is_in_mig_mode.to_string());
        // It identifies one card in the world, so no bug report gets it.
        let is_same = ours.uuid.as_ref() == Some(&theirs.uuid);
        add("UUID", ours.uuid.as_ref().map(|_| "one".into()), if is_same { "one" } else { "another" }.into());
    }
}

/// What a verdict says of a GPU for which NVML has no answer. A fault of KVM or an engine says nothing against it.
fn driver_works(verdict: &Verdict, address: PciAddress) -> Option<bool> {
    let Some(gpu) = verdict.gpu(address).filter(|gpu| gpu.facts.on_nvidia()) else { return Some(false) };
    let is_its_failure = |cause: &&Finding| {
        cause.status() == Status::Fail && (cause.address() == Some(address) || cause.holds_back(gpu.plan.role))
    };
    if gpu.closed.contains(Gate::Driver) {
        verdict.causes(Gate::DRIVER).iter().any(is_its_failure).then_some(false)
    } else {
        Some(true)
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} of {} comparisons disagree", self.disagreements.len(), self.compared)?;
        self.disagreements.iter().chain(&self.left_out).try_for_each(|line| writeln!(f, "  {}", Printable(line)))
    }
}
