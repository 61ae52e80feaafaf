//! The checks, a topic to a file, each with its reasons and their words.

mod advertised;
mod bars;
mod binding;
mod cdi;
mod container_toolkit;
mod cuda;
pub(super) mod cuda_start;
mod daemon;
mod declarations;
mod driver_container;
mod driver_flavor;
mod fabric_manager;
mod fabric_registration;
mod gpu_mode;
pub(super) mod gpus;
mod ignored;
pub(super) mod inventory;
mod iommu;
mod isolation;
mod kernel_log;
mod link;
mod next_boot;
mod nvidia_module;
pub(super) mod nvml;
mod nvswitch;
mod platform;
pub(super) mod response;
pub(super) mod scan;
pub(super) mod sriov;
mod state;
mod vgpu;
mod vgpu_profile;
pub(super) mod vgpu_stack;
pub(super) mod vm;
mod vm_access;
mod vm_blockers;
mod workload;

use std::time::Duration;

use super::check::{Check, Kind};
use super::outcome::{SOURCE_FAILED, SYSFS_UNREADABLE};
use super::reason::Reason;
pub use next_boot::boot_loader_error;
pub use scan::Staleness;

/// In the order in which findings are reported: a cause before what follows from it.
pub static CHECKS: &[&Check] = &[
    &scan::SCAN,
    &platform::PLATFORM,
    &gpus::GPUS,
    &workload::WORKLOAD,
    &response::PCI_RESPONSE,
    &bars::PCI_BARS,
    &nvidia_module::NVIDIA_MODULE,
    &vgpu_stack::VGPU_MODULE,
    &vgpu_stack::VGPU_DAEMON,
    &binding::NVIDIA_BINDING,
    &driver_flavor::DRIVER_FLAVOR,
    &driver_container::DRIVER_CONTAINER,
    &nvml::NVML,
    &nvml::NVML_SESSION,
    &nvml::GPU_RESET,
    &kernel_log::KERNEL_LOG,
    &iommu::IOMMU,
    &binding::VFIO_BINDING,
    &iommu::IOMMU_GROUP,
    &vm_blockers::RESERVED_MEMORY,
    &vm_blockers::INTERRUPT_REMAPPING,
    &vm_blockers::FRAMEBUFFER,
    &sriov::SRIOV_VFS,
    &vgpu::VGPU_PARENTS,
    &vgpu::VGPU_DEVICES,
    &vgpu_profile::VGPU_PROFILE,
    &vgpu_profile::VGPU_TYPES,
    &inventory::NVSWITCHES,
    &nvswitch::NVSWITCH_BINDING,
    &fabric_manager::FABRIC_MANAGER,
    &fabric_registration::FABRIC_REGISTRATION,
    &cuda::CUDA,
    &gpu_mode::GPU_MODE,
    &container_toolkit::CONTAINER_TOOLKIT,
    &cdi::CDI,
    &cuda_start::CUDA_START,
    &vm_access::KVM,
    &vm_access::VFIO_ACCESS,
    &vm::VM,
    &binding::UNBIND,
    &binding::VFIO_VARIANT,
    &isolation::GROUP_SHARING,
    &isolation::ACS,
    &link::PCI_LINK,
    &inventory::INVENTORY,
    &inventory::BOARD,
    &advertised::OPERATOR,
    &advertised::ADVERTISED,
    &ignored::IGNORED_GPUS,
    &declarations::PROXMOX,
    &declarations::MDEVCTL,
    &next_boot::NEXT_KERNEL,
    &next_boot::NEXT_BOOT,
    &state::STATE,
];

pub fn skippable() -> Vec<&'static str> {
    CHECKS
        .iter()
        .filter(|check| check.kind != Kind::Precondition { skippable: false })
        .map(|check| check.name)
        .collect()
}

/// How long a running exporter waits before it gives a warning that is normal for a while.
pub fn delay(reason: &Reason) -> Option<Duration> {
    [&advertised::NOT_ADVERTISED, &ignored::IGNORED_GPU_OFFERED].contains(&reason).then_some(advertised::DELAY)
}

/// Whether a note, though it is no warning, is a reason not to reboot yet.
pub fn forbids_reboot(reason: &str) -> bool {
    reason == next_boot::NEXT_KERNEL_UNFINISHED.code
}

/// Each reason once, with the checks that list it.
pub fn reasons() -> Vec<(&'static Reason, Vec<&'static Check>)> {
    let closing = CHECKS.iter().copied().filter(|check| !check.rules.is_empty() && !check.closes.is_empty());
    let (essential, optional): (Vec<_>, Vec<_>) = closing.partition(|check| check.is_essential());
    let mut reasons = vec![(&SYSFS_UNREADABLE, essential), (&SOURCE_FAILED, optional)];
    for &check in CHECKS {
        for &reason in check.reasons {
            match reasons.iter_mut().find(|(listed, _)| *listed == reason) {
                Some((_, checks)) => checks.push(check),
                None => reasons.push((reason, vec![check])),
            }
        }
    }
    reasons
}

/// What the file of a check needs to declare it.
mod prelude {
    pub use crate::config::policy::Role;
    pub use crate::verdict::check::{Check, Kind, Reach, Rule};
    pub use crate::verdict::context::Context;
    pub use crate::verdict::gates;
    pub use crate::verdict::outcome::{Outcome, PROBE_PENDING, Subject, Unmet, tested};
    pub use crate::verdict::plan::PlannedGpu;
    pub use crate::verdict::reason::{Effect, Problem, Reason};
    pub use crate::verdict::status::{Gate, Gates};
}
