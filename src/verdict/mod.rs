//! Judges facts against a policy. Pure functions: no I/O, clock, async or logging.

mod capacity;
mod check;
mod checks;
mod containers;
mod context;
mod fabric;
mod finding;
mod fixes;
pub mod gates;
mod groups;
mod inference;
mod judge;
mod mappings;
mod needs;
pub mod operator;
mod outcome;
mod plan;
mod reason;
mod roles;
mod status;
mod unavailable;
mod usage;
mod verification;
mod vm_start;
mod vms;

use std::collections::BTreeMap;

use crate::config::policy::Role;
use crate::sources::pci::{Gpu, GroupMember, PciAddress};
pub use capacity::{Availability, Capacity, Creatable};
pub use check::Check;
use check::Reach;
#[cfg(test)]
pub use checks::CHECKS;
pub use checks::{Staleness, delay, forbids_reboot, reasons, skippable};
pub use fabric::ModelInUse;
pub use finding::Finding;
pub use judge::{SKIPPED, judge};
pub use needs::{cuda_question, ignores, may_start_every_gpu, nvml_question, wanted, wants_probe};
pub use outcome::Subject;
pub use plan::Plan;
pub use reason::{ADDRESS, Reason};
pub use roles::Workload;
pub use status::{Gate, Gates, Severity, Status};
pub use usage::Usage;
pub use verification::Verifier;

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub gates: BTreeMap<Gate, Status>,
    /// The gates that must be open for the node to be ready.
    pub required: Gates,
    /// In the order of the checks, then of the addresses.
    pub findings: Vec<Finding>,
    /// The checks that were skipped or lacked their input, each with the cause.
    pub not_evaluated: Vec<(&'static Check, String)>,
    /// Each check that was run on a subject and found nothing.
    pub passed: Vec<(&'static Check, Subject)>,
    /// Why the boot loader's files could not be read.
    pub boot_loader_error: Option<String>,
    pub gpus: Vec<JudgedGpu>,
    /// How many GPUs cannot take a workload, missing ones included, by the reason that is their first cause.
    pub unavailable: BTreeMap<&'static str, usize>,
    /// The one VM that it is about, as it was asked for.
    pub vm: Option<String>,
    pub workload: Option<Workload>,
    pub expected_gpus: Option<u16>,
    /// `None` if it cannot be told.
    pub fabric: Option<ModelInUse>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JudgedGpu {
    pub facts: Gpu,
    pub model: Option<String>,
    pub uuid: Option<String>,
    pub plan: Plan,
    pub usage: Usage,
    pub capacity: Capacity,
    pub status: Status,
    pub not_verified_by: Vec<Verifier>,
    /// The gates that are closed for this GPU, whatever the others' state is.
    pub closed: Gates,
}

impl JudgedGpu {
    /// `None` unless it is for vGPUs. To have none yet is no obstacle.
    pub fn availability(&self) -> Option<Availability> {
        let is_ready = self.closed.iter().all(|gate| gate == Gate::VgpuDevices);
        (self.plan.role == Some(Role::VmVgpu)).then_some(match &self.capacity.creatable {
            _ if !is_ready => Availability::NotReady,
            Err(_) => Availability::Unknown,
            Ok(types) if types.is_empty() => Availability::Full,
            Ok(_) => Availability::Free,
        })
    }

    /// The PF, its VFs and, in passthrough, the card's other functions in its IOMMU group that a VM can be given.
    fn covers(&self, address: PciAddress) -> bool {
        let is_assignable = |member: &&GroupMember| match self.plan.role {
            Some(Role::VmPassthrough) => member.on_vfio(),
            role => role.is_some_and(Role::is_passthrough),
        };
        self.facts.address == address
            || self.facts.vfs.iter().flatten().any(|vf| vf.address == address)
            || self.facts.companions().filter(is_assignable).any(|member| member.address() == Some(address))
    }
}

impl Verdict {
    /// The verdict when there is no fresh scan. It says nothing about the host.
    pub fn stale(why: &Staleness) -> Self {
        let all = Gates::all();
        Self {
            gates: all.iter().map(|gate| (gate, Status::Unknown)).collect(),
            required: all,
            findings: vec![Finding::new(&checks::scan::SCAN, Subject::Node, why.problem(), Reach::every_gpu(all), all)],
            not_evaluated: Vec::new(),
            passed: Vec::new(),
            boot_loader_error: None,
            gpus: Vec::new(),
            unavailable: BTreeMap::new(),
            vm: None,
            workload: None,
            expected_gpus: None,
            fabric: None,
        }
    }

    pub fn is_stale(&self) -> bool {
        self.findings.iter().any(|finding| *finding.check == checks::scan::SCAN)
    }

    /// Whether a finding of an earlier verdict, which this one lacks, may only be behind another fault.
    pub fn may_hide(&self, earlier: &Finding) -> bool {
        let stands_before = |fault: &Finding| {
            let covers_it =
                fault.subject == earlier.subject || [fault.subject, earlier.subject].contains(&Subject::Node);
            // A precondition is tested whatever else is wrong.
            if earlier.check.is_precondition() {
                covers_it && fault.check.is_precondition()
            } else {
                covers_it || fault.check.is_precondition()
            }
        };
        // A wait, for a scan or an answer, is over with the first verdict that does not have it.
        *earlier.check != checks::scan::SCAN
            && !earlier.is_pending()
            && !self.passed.contains(&(earlier.check, earlier.subject))
            && self.findings.iter().filter(|fault| fault.is_blocking()).any(stands_before)
    }

    /// Why the VM that it is about cannot be judged, however long one waits.
    pub fn unknown_vm(&self) -> Option<&Finding> {
        self.findings
            .iter()
            .find(|finding| [&vms::VM_NOT_DEFINED, &vms::VM_DEFINITION_UNREADABLE].contains(&finding.reason))
    }

    /// It does not respond, or its probe has not finished.
    pub fn may_be_dead(&self, gpu: PciAddress) -> bool {
        let is_the_probes = |finding: &&Finding| *finding.check == checks::response::PCI_RESPONSE;
        self.findings.iter().filter(is_the_probes).any(|finding| finding.subject == Subject::Gpu(gpu))
    }

    /// Something is wrong that belongs to no one gate, such as a node with no GPUs.
    pub fn lacks_a_precondition(&self) -> bool {
        self.findings.iter().any(|finding| finding.check.is_precondition() && finding.is_blocking())
    }

    pub fn gate(&self, gate: Gate) -> Status {
        self.gates.get(&gate).copied().unwrap_or(Status::Unknown)
    }

    /// Of the node: `pass`, `fail` or `unknown`.
    pub fn status(&self) -> Status {
        Status::combine(self.required.iter().map(|gate| self.gate(gate))).min(Status::Pass)
    }

    pub fn ready(&self) -> bool {
        self.status().is_open()
    }

    /// The ready GPUs that `verifier` could have verified, and has not.
    pub fn not_verified(&self, verifier: Verifier) -> impl Iterator<Item = &JudgedGpu> {
        self.gpus.iter().filter(move |gpu| gpu.status == Status::Pass && gpu.not_verified_by.contains(&verifier))
    }

    /// The GPU whose verdict covers the function at an address.
    pub fn gpu(&self, address: PciAddress) -> Option<&JudgedGpu> {
        self.gpus.iter().find(|gpu| gpu.covers(address))
    }

    /// The findings that close any of `gates`, failures first.
    pub fn causes(&self, gates: Gates) -> Vec<&Finding> {
        let mut causes = Vec::from_iter(self.findings.iter().filter(|finding| !finding.closes.is_disjoint(gates)));
        causes.sort_by_key(|finding| finding.status());
        causes
    }

    pub fn cause(&self, gates: Gates) -> Option<&Finding> {
        self.causes(gates).first().copied()
    }
}
