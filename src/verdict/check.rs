//! The names of statuses, checks and gates.

use strum::{Display, VariantArray};

/// When statuses combine, the least wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Fail,
    Unknown,
    Pass,
    NotApplicable,
}

impl Status {
    pub fn is_open(self) -> bool {
        self >= Self::Pass
    }

    pub fn combine(statuses: impl IntoIterator<Item = Self>) -> Self {
        statuses.into_iter().min().unwrap_or(Self::NotApplicable)
    }
}

/// In the order in which findings are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Check {
    /// Not about the host: whether there is a fresh scan to judge.
    Scan,
    Gpus,
    Workload,
    NvidiaModule,
    VgpuModule,
    VgpuDaemon,
    NvidiaBinding,
    Nvml,
    Iommu,
    VfioBinding,
    IommuGroup,
    SriovVfs,
    VgpuParents,
    VgpuDevices,
    NvswitchBinding,
    FabricManager,
}

impl Check {
    /// These belong to every gate and can close it, but never make it applicable.
    pub fn is_precondition(self) -> bool {
        self <= Self::Workload
    }

    pub fn skippable() -> Vec<Self> {
        Self::VARIANTS.iter().copied().filter(|check| !check.is_precondition()).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Gate {
    Driver,
    VfioPci,
    VgpuManager,
    VgpuDevices,
    FabricManager,
}

impl Gate {
    /// The gates that make a node ready. vGPUs are created after the host is ready, so waiting for them by
    /// default would deadlock.
    pub fn required(require_vgpu_devices: bool) -> Vec<Self> {
        Self::VARIANTS.iter().copied().filter(|&gate| gate != Self::VgpuDevices || require_vgpu_devices).collect()
    }
}
