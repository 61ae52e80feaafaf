//! What one scan saw, as plain data. No I/O, no clock, no judgement.

mod gpu;
mod ids;
mod nvml;
mod reading;

use std::collections::BTreeMap;
use std::path::PathBuf;

use strum::{Display, VariantArray};

pub use gpu::{Gpu, GroupMember, IommuGroup, Vf, VgpuMode, is_vfio_driver};
pub use ids::{DeviceId, PciAddress, hex};
pub use nvml::{NvmlAnswer, NvmlGpu};
pub use reading::{ReadError, Reading};

#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    pub pci: Result<Pci, ReadError>,
    pub modules: BTreeMap<Module, Reading<ModuleState>>,
    /// Present while the `nvidia` module is live.
    pub driver: Option<DriverLoad>,
    /// `None` if no workload file is in use.
    pub workload_file: Option<(PathBuf, Reading<String>)>,
    /// Only those that were looked for.
    pub daemons: BTreeMap<Daemon, DaemonState>,
    /// `None` on a host without a fabric.
    pub fabric_config: Option<FabricConfig>,
}

impl Facts {
    pub fn gpus(&self) -> &[Gpu] {
        self.pci.as_ref().map_or(&[], |pci| &pci.gpus)
    }

    pub fn switches(&self) -> &[Switch] {
        self.pci.as_ref().map_or(&[], |pci| &pci.switches)
    }

    pub fn has_hidden_switches(&self) -> bool {
        self.gpus().iter().any(|gpu| gpu.device_id.has_hidden_switches())
    }

    pub fn has_fabric(&self) -> bool {
        !self.switches().is_empty() || self.has_hidden_switches()
    }

    pub fn module(&self, module: Module) -> &Reading<ModuleState> {
        self.modules.get(&module).unwrap_or(&Reading::Absent)
    }

    pub fn daemon(&self, daemon: Daemon) -> &DaemonState {
        self.daemons.get(&daemon).unwrap_or(&DaemonState::Hidden)
    }
}

/// The PCI functions that matter, in address order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pci {
    pub gpus: Vec<Gpu>,
    pub switches: Vec<Switch>,
    /// Functions that may be a GPU or a switch, for all that could be read.
    pub unidentified: BTreeMap<PciAddress, ReadError>,
}

impl Pci {
    /// Whether a GPU is, or may be, at `address`.
    pub fn may_have_gpu(&self, address: PciAddress) -> bool {
        self.gpus.iter().any(|gpu| gpu.address == address) || self.unidentified.contains_key(&address)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Switch {
    pub address: PciAddress,
    pub driver: Reading<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Module {
    Nvidia,
    NvidiaVgpuVfio,
    VfioPci,
    Mdev,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModuleState {
    Live,
    Coming,
    Going,
    /// It has a folder but no `initstate`: built into the kernel, or caught in mid-load.
    Stateless,
}

/// One load of the `nvidia` module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DriverLoad {
    pub version: Option<String>,
    /// Of its sysfs folder, which is made anew by a reload that falls between two scans.
    pub inode: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
pub enum Daemon {
    #[strum(to_string = "nvidia-vgpu-mgr")]
    VgpuManager,
    #[strum(to_string = "nv-fabricmanager")]
    FabricManager,
    #[strum(to_string = "nvlsm")]
    Nvlsm,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DaemonState {
    Running(Process),
    Stopped,
    /// It was not found, but the host's processes cannot all be seen.
    Hidden,
    Unreadable(ReadError),
}

/// The start time tells a process from a later one with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process {
    pub start_ticks: u64,
    pub pid: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FabricConfig {
    Mode { path: PathBuf, mode: FabricMode },
    Invalid { path: PathBuf, problem: String },
    Missing { path: PathBuf },
    Unreadable(ReadError),
}

/// A value of `FABRIC_MODE` in Fabric Manager's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "kebab-case")]
pub enum FabricMode {
    FullPassthrough = 0,
    SharedNvswitch = 1,
    Vgpu = 2,
}
