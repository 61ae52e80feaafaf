//! When NVML may be asked, and what is kept of its answers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::gpu_checks::sriov_vfs;
use super::plan::{Plan, plans};
use super::{Memory, Outcome, Reason};
use crate::facts::{DriverLoad, Facts, Gpu, Module, NvmlAnswer, NvmlGpu, PciAddress, Reading, VgpuMode};
use crate::policy::{Policy, Role};

const FIRST_RETRY: Duration = Duration::from_secs(10);
const SLOWEST_RETRY: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq)]
pub struct NvmlQuestion {
    pub gpus: Vec<PciAddress>,
    driver: DriverLoad,
}

/// What to ask, if a session can do no harm now. An open one makes `sriov-manage` and unbinding fail, and
/// without a live module the library would load it.
pub fn nvml_question(facts: &Facts, policy: &Policy, memory: &Memory) -> Option<NvmlQuestion> {
    let driver = facts.driver.clone()?;
    let mut unidentified = facts.pci.as_ref().ok()?.unidentified.keys();
    let (_, plans) = plans(facts, policy, memory);
    let planned = || facts.gpus().iter().zip(&plans);
    let gpus: Vec<PciAddress> =
        planned().filter(|(_, plan)| plan.role.is_some_and(Role::needs_nvidia)).map(|(gpu, _)| gpu.address).collect();
    let settled = planned().all(|(gpu, plan)| is_settled(gpu, plan))
        && unidentified.all(|&address| policy.own_role(address, None) == Some(Role::Ignore));
    (settled && !gpus.is_empty()).then_some(NvmlQuestion { gpus, driver })
}

fn is_settled(gpu: &Gpu, plan: &Plan) -> bool {
    match plan.role {
        None => false,
        Some(Role::Ignore) => true,
        Some(Role::Container) => gpu.on_nvidia(),
        Some(Role::VmPassthrough) => gpu.on_vfio(),
        // On `nvidia`, it may be unbound for a VM at any moment.
        Some(Role::VmPassthroughOnDemand) => gpu.driver.known().is_ok() && !gpu.on_nvidia(),
        Some(Role::VmVgpu) => {
            gpu.on_nvidia() && plan.needs_vfs().is_ok_and(|needs| !needs || sriov_vfs(gpu, plan.declared_vfs).is_ok())
        }
    }
}

/// The answers for the present load of the driver.
#[derive(Clone, Debug, Default)]
pub struct NvmlMemory {
    driver: Option<DriverLoad>,
    mismatch: bool,
    gpus: BTreeMap<PciAddress, NvmlGpu>,
    succeeded: Option<bool>,
    /// When, and after how long a pause.
    retry: Option<(Instant, Duration)>,
}

impl NvmlMemory {
    pub(super) fn observe(&mut self, facts: &Facts) {
        let unreadable = matches!(facts.module(Module::Nvidia), Reading::Failed(_));
        if self.driver != facts.driver && !unreadable {
            *self = Self { driver: facts.driver.clone(), ..Self::default() };
        }
    }

    /// When to ask `question`; never, once it has a good answer.
    pub fn due(&self, question: &NvmlQuestion, now: Instant) -> Option<Instant> {
        match self.retry {
            Some((at, _)) => Some(at),
            None => question.gpus.iter().any(|gpu| !self.gpus.contains_key(gpu)).then_some(now),
        }
    }

    /// A failure to answer leaves the earlier answers standing.
    pub fn record(&mut self, question: &NvmlQuestion, answer: &NvmlAnswer, now: Instant) {
        if self.driver.as_ref() != Some(&question.driver) {
            return;
        }
        match answer {
            NvmlAnswer::Failed(_) => {}
            NvmlAnswer::NoLibrary => self.mismatch = false,
            NvmlAnswer::VersionMismatch => self.mismatch = true,
            NvmlAnswer::Gpus(gpus) => {
                self.mismatch = false;
                let answered = gpus.iter().filter(|(_, gpu)| !matches!(gpu, NvmlGpu::Failed(_)));
                self.gpus.extend(answered.map(|(address, gpu)| (*address, gpu.clone())));
            }
        }
        let succeeded = answer.failure().is_none();
        let healthy = succeeded && question.gpus.iter().all(|&gpu| self.check(gpu).is_ok());
        let pause = self.retry.map_or(FIRST_RETRY, |(_, pause)| SLOWEST_RETRY.min(pause * 2));
        self.retry = (!healthy).then_some((now + pause, pause));
        self.succeeded = Some(succeeded);
    }

    /// `None` until it has been asked.
    pub fn succeeded(&self) -> Option<bool> {
        self.succeeded
    }

    pub(super) fn mode(&self, gpu: PciAddress) -> Option<VgpuMode> {
        match self.gpus.get(&gpu)? {
            NvmlGpu::Present(mode) => *mode,
            NvmlGpu::Lost | NvmlGpu::Failed(_) => None,
        }
    }

    pub(super) fn check(&self, gpu: PciAddress) -> Outcome {
        if self.mismatch {
            let module = self.driver.as_ref().and_then(|driver| driver.version.clone());
            return Err(Reason::NvmlVersionMismatch { module });
        }
        match self.gpus.get(&gpu) {
            Some(NvmlGpu::Lost) => Err(Reason::GpuLost),
            _ => Ok(()),
        }
    }
}
