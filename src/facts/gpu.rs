//! One physical GPU, with its VFs and its IOMMU group.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::{DeviceId, PciAddress, ReadError, Reading};

#[derive(Clone, Debug, PartialEq)]
pub struct Gpu {
    pub address: PciAddress,
    pub device_id: DeviceId,
    pub model: Option<String>,
    pub driver: Reading<String>,
    pub iommu_group: Reading<IommuGroup>,
    pub total_vfs: Reading<u16>,
    pub vfs: Result<Vec<Vf>, ReadError>,
    /// Which of the PF and its VFs are mdev parents.
    pub parents: Result<BTreeSet<PciAddress>, ReadError>,
    /// The type of each mdev device on the PF and its VFs.
    pub mdevs: Result<Vec<String>, ReadError>,
}

impl Gpu {
    pub fn on_nvidia(&self) -> bool {
        self.driver.found().is_some_and(|driver| driver == "nvidia")
    }

    pub fn on_vfio(&self) -> bool {
        self.driver.found().is_some_and(|driver| is_vfio_driver(driver))
    }

    pub fn vfs_enabled(&self) -> Option<usize> {
        self.vfs.as_ref().ok().map(Vec::len)
    }

    pub fn mdev_parents(&self) -> Option<usize> {
        self.vfs.as_ref().and(self.parents.as_ref()).ok().map(BTreeSet::len)
    }

    /// The type id on each VF of the vendor-specific VFIO framework; 0 is a free VF.
    pub fn vendor_vfio_types(&self) -> Result<Vec<u32>, &ReadError> {
        let vfs = self.vfs.as_ref()?.iter();
        vfs.filter_map(|vf| vf.vgpu_type.known().map(Option::<&u32>::copied).transpose()).collect()
    }

    /// The type of each vGPU, under either framework.
    pub fn vgpus(&self) -> Result<Vec<String>, &ReadError> {
        let on_vfs = self.vendor_vfio_types()?.into_iter().filter(|&id| id != 0);
        let mdevs = self.mdevs.as_ref()?.iter().cloned();
        Ok(mdevs.chain(on_vfs.map(|id| id.to_string())).collect())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Vf {
    pub address: PciAddress,
    pub driver: Reading<String>,
    /// `nvidia/current_vgpu_type`, which only the vendor-specific VFIO framework has.
    pub vgpu_type: Reading<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IommuGroup {
    pub id: String,
    /// VFIO's no-IOMMU mode makes up a group that isolates nothing.
    pub fake: Result<bool, ReadError>,
    pub others: Result<Vec<GroupMember>, ReadError>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GroupMember {
    /// Usually a PCI address, but platform and ACPI devices join groups too.
    pub name: String,
    pub driver: Reading<String>,
}

/// Whether vGPUs sit on the PF or on VFs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum VgpuMode {
    NonSriov,
    Sriov,
}

/// `vfio-pci`, or a variant driver such as `nvgrace_gpu_vfio_pci`.
pub fn is_vfio_driver(driver: &str) -> bool {
    let driver = driver.replace('-', "_");
    driver == "vfio_pci" || driver.ends_with("_vfio_pci")
}
