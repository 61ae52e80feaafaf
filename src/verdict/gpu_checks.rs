//! The checks on one GPU.

use super::plan::Plan;
use super::{Check, Gate, Memory, Outcome, Reason};
use crate::facts::{Gpu, GroupMember, PciAddress, is_vfio_driver};
use crate::policy::Role;

pub const VGPU_GATES: &[Gate] = &[Gate::VgpuManager, Gate::VgpuDevices];
const DRIVER_AND_VGPU_GATES: &[Gate] = &[Gate::Driver, Gate::VgpuManager, Gate::VgpuDevices];

/// The checks that apply to a GPU, in order, each with the gates that it counts toward.
pub fn run(gpu: &Gpu, plan: &Plan, memory: &Memory) -> Vec<(Check, &'static [Gate], Outcome)> {
    let on_nvidia = |gates| {
        vec![(Check::NvidiaBinding, gates, nvidia_binding(gpu)), (Check::Nvml, gates, memory.nvml.check(gpu.address))]
    };
    let vfio: &[Gate] = &[Gate::VfioPci];
    match plan.role {
        None | Some(Role::Ignore) => Vec::new(),
        Some(Role::Container) => on_nvidia(&[Gate::Driver][..]),
        Some(Role::VmPassthrough) => vec![
            (Check::Iommu, vfio, iommu(gpu)),
            (Check::VfioBinding, vfio, vfio_binding(gpu)),
            (Check::IommuGroup, vfio, iommu_group(gpu, |_| false)),
        ],
        Some(Role::VmPassthroughOnDemand) => vec![
            (Check::Iommu, vfio, iommu(gpu)),
            (Check::IommuGroup, vfio, iommu_group(gpu, |member| member.same_card(gpu.address))),
        ],
        Some(Role::VmVgpu) => {
            let mut checks = on_nvidia(DRIVER_AND_VGPU_GATES);
            let needs_vfs = plan.needs_vfs();
            let in_mode = |outcome: Outcome| needs_vfs.map_err(Reason::from).and(outcome);
            if needs_vfs != Ok(false) {
                checks.push((Check::Iommu, VGPU_GATES, in_mode(iommu(gpu))));
                checks.push((Check::SriovVfs, VGPU_GATES, in_mode(sriov_vfs(gpu, plan.declared_vfs))));
            }
            let parents = if needs_vfs == Ok(true) { vf_parents(gpu) } else { pf_parent(gpu) };
            checks.push((Check::VgpuParents, VGPU_GATES, in_mode(parents)));
            checks.push((Check::VgpuDevices, &[Gate::VgpuDevices], vgpu_devices(gpu)));
            checks
        }
    }
}

fn nvidia_binding(gpu: &Gpu) -> Outcome {
    match gpu.driver.known()?.map(String::as_str) {
        Some("nvidia") => Ok(()),
        Some("pci-pf-stub") => Err(Reason::PfOnStub),
        Some(driver) => Err(Reason::WrongDriver { driver: driver.into(), wanted: "nvidia" }),
        None => Err(Reason::GpuUnbound { wanted: "nvidia" }),
    }
}

fn iommu(gpu: &Gpu) -> Outcome {
    match gpu.iommu_group.known()? {
        None => Err(Reason::IommuDisabled { fake_group: false }),
        Some(group) if *group.fake.as_ref()? => Err(Reason::IommuDisabled { fake_group: true }),
        Some(_) => Ok(()),
    }
}

fn vfio_binding(gpu: &Gpu) -> Outcome {
    match (gpu.driver.known()?, gpu.vfs_enabled()) {
        _ if gpu.on_vfio() => Ok(()),
        // vfio-pci refuses a PF that has VFs.
        (_, Some(enabled @ 1..)) => Err(Reason::VfsLeftEnabled { enabled }),
        (Some(driver), _) => Err(Reason::WrongDriver { driver: driver.clone(), wanted: "vfio-pci" }),
        (None, _) => Err(Reason::GpuUnbound { wanted: "vfio-pci" }),
    }
}

/// The kernel's own test, a flag on each driver, is not in sysfs; these are the drivers that set it.
fn iommu_group(gpu: &Gpu, exempt: impl Fn(PciAddress) -> bool) -> Outcome {
    let Some(group) = gpu.iommu_group.known()? else {
        return Ok(());
    };
    let harmless = |driver: &str| matches!(driver, "pci-stub" | "pcieport") || is_vfio_driver(driver);
    let members: Vec<&GroupMember> =
        group.others.as_ref()?.iter().filter(|member| !member.name.parse().is_ok_and(&exempt)).collect();
    let blockers: Vec<(String, String)> = members
        .iter()
        .filter_map(|member| Some((member.name.clone(), member.driver.found().filter(|name| !harmless(name))?.clone())))
        .collect();
    if !blockers.is_empty() {
        return Err(Reason::IommuGroupNotViable { group: group.id.clone(), blockers });
    }
    Ok(members.iter().try_for_each(|member| member.driver.known().map(drop))?)
}

pub fn sriov_vfs(gpu: &Gpu, declared: Option<u16>) -> Outcome {
    let vfs = gpu.vfs.as_ref()?;
    let enabled = vfs.len();
    if enabled == 0 || declared.is_none_or(|declared| enabled < declared.into()) {
        let capacity = *gpu.total_vfs.known()?.filter(|&&total| total > 0).ok_or(Reason::SriovUnavailable)?;
        let wanted = declared.unwrap_or(capacity);
        match enabled {
            0 => return Err(Reason::VfsDisabled { wanted }),
            _ if enabled < wanted.into() => return Err(Reason::VfsIncomplete { enabled, wanted, capacity }),
            _ => {}
        }
    }
    let off_nvidia =
        vfs.iter().filter(|vf| vf.driver.known().is_ok_and(|name| name.is_none_or(|name| name != "nvidia")));
    if let Some(first) = off_nvidia.clone().next() {
        let driver = first.driver.found().cloned();
        return Err(Reason::VfsNotBound { count: off_nvidia.count(), enabled, first: first.address, driver });
    }
    Ok(vfs.iter().try_for_each(|vf| vf.driver.known().map(drop))?)
}

fn pf_parent(gpu: &Gpu) -> Outcome {
    if gpu.parents.as_ref()?.contains(&gpu.address) { Ok(()) } else { Err(Reason::ParentsMissing { vfs: None }) }
}

/// Under the vendor-specific VFIO framework a healthy VF is no mdev parent, and has a type file instead.
fn vf_parents(gpu: &Gpu) -> Outcome {
    let vfs = gpu.vfs.as_ref()?;
    let mut missing = Vec::new();
    for vf in vfs {
        if vf.vgpu_type.known()?.is_none() && !gpu.parents.as_ref()?.contains(&vf.address) {
            missing.push(vf.address);
        }
    }
    match missing.first() {
        _ if missing.len() == vfs.len() => Err(Reason::ParentsMissing { vfs: Some(vfs.len()) }),
        Some(&first) => Err(Reason::ParentsIncomplete { registered: vfs.len() - missing.len(), vfs: vfs.len(), first }),
        None => Ok(()),
    }
}

fn vgpu_devices(gpu: &Gpu) -> Outcome {
    if gpu.vgpus()?.is_empty() { Err(Reason::NoVgpuDevices) } else { Ok(()) }
}
