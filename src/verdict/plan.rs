//! What each GPU should look like: its role, its host vGPU mode and its number of VFs.

use strum::Display;

use super::roles::{self, Workload};
use super::{Memory, Reason};
use crate::facts::{DeviceId, Facts, Gpu, ReadError, VgpuMode};
use crate::policy::{Policy, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "snake_case")]
pub enum ModeSource {
    Sysfs,
    Nvml,
    DeviceId,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub role: Option<Role>,
    /// `None` unless the role is `vm-vgpu`.
    pub mode: Result<Option<(VgpuMode, ModeSource)>, ReadError>,
    pub declared_vfs: Option<u16>,
}

/// The node's workload, and a plan for each GPU in the order of the facts.
pub fn plans(facts: &Facts, policy: &Policy, memory: &Memory) -> (Result<Workload, Reason>, Vec<Plan>) {
    let workload = roles::workload(facts, policy);
    let plan = |gpu: &Gpu| {
        let role = roles::role(gpu, policy, workload.as_ref().ok().copied());
        Plan {
            role,
            mode: (role == Some(Role::VmVgpu)).then(|| mode(gpu, memory.nvml.mode(gpu.address))).transpose(),
            declared_vfs: policy.rule(gpu.address, Some(gpu.device_id)).and_then(|rule| rule.vfs),
        }
    };
    let plans = facts.gpus().iter().map(plan).collect();
    (workload, plans)
}

impl Plan {
    pub fn needs_vfs(&self) -> Result<bool, &ReadError> {
        Ok(matches!(self.mode.as_ref()?, Some((VgpuMode::Sriov, _))))
    }

    pub fn vfs_expected(&self, gpu: &Gpu) -> Option<u16> {
        self.role?;
        if self.needs_vfs().ok()? { self.declared_vfs.or(gpu.total_vfs.found().copied()) } else { Some(0) }
    }
}

/// A registry key can put any GPU in either mode, so what is seen outranks what is usual.
fn mode(gpu: &Gpu, from_nvml: Option<VgpuMode>) -> Result<(VgpuMode, ModeSource), ReadError> {
    let is_parent = gpu.parents.as_ref().map(|parents| parents.contains(&gpu.address));
    let has_vfs = gpu.vfs.as_ref().map(|vfs| !vfs.is_empty());
    let seen = match (is_parent, has_vfs) {
        (Ok(true), _) => Some(VgpuMode::NonSriov),
        (_, Ok(true)) => Some(VgpuMode::Sriov),
        (Err(error), _) | (_, Err(error)) => return Err(error.clone()),
        (Ok(false), Ok(false)) => None,
    };
    Ok(match (seen, from_nvml) {
        (Some(mode), _) if seen != from_nvml => (mode, ModeSource::Sysfs),
        (_, Some(mode)) => (mode, ModeSource::Nvml),
        (_, None) => (usual_mode(gpu.device_id), ModeSource::DeviceId),
    })
}

/// Turing and older keep vGPUs on the PF: a T4 advertises 16 VFs and never enables them.
fn usual_mode(id: DeviceId) -> VgpuMode {
    match id.0 {
        ..0x2000 | 0x2180..=0x21ff => VgpuMode::NonSriov,
        _ => VgpuMode::Sriov,
    }
}
