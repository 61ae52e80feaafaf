//! Every reason: its code, its evidence, its message and its fix.

use std::path::PathBuf;
use std::time::Duration;

use strum::{IntoStaticStr, VariantNames};

use super::Status;
use crate::facts::{Daemon, FabricMode, ModuleState, PciAddress, ReadError};
use crate::policy::{Role, WORKLOAD_LABEL};
use crate::text::list;

const SRIOV_MANAGE: &str = "/usr/lib/nvidia/sriov-manage";
const RESTART_FABRIC_MANAGER: &str = "systemctl restart nvidia-fabricmanager";

#[derive(Clone, Debug, PartialEq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    ScanStale(Staleness),
    SysfsUnreadable(ReadError),
    NoGpus {
        ignored: usize,
    },
    #[strum(serialize = "gpu_missing")]
    GpuGone {
        seen: bool,
    },
    #[strum(serialize = "gpu_missing")]
    GpusShort {
        found: usize,
        expected: u16,
    },
    AnnotationInvalid {
        name: &'static str,
        problem: String,
    },
    WorkloadUndeclared,
    #[strum(serialize = "workload_undeclared")]
    NodeUnread {
        why: Option<String>,
    },
    WorkloadLabelInvalid {
        problem: String,
    },
    ModuleNotLoaded(Option<ModuleState>),
    VgpuModuleNotLoaded(Option<ModuleState>),
    VgpuDaemonNotRunning,
    ProcessesNotVisible {
        daemon: Daemon,
    },
    GpuUnbound {
        wanted: &'static str,
    },
    PfOnStub,
    WrongDriver {
        driver: String,
        wanted: &'static str,
    },
    NvmlVersionMismatch {
        module: Option<String>,
    },
    GpuLost,
    IommuDisabled {
        fake_group: bool,
    },
    VfsLeftEnabled {
        enabled: usize,
    },
    /// Each blocker is a member's name and its driver.
    IommuGroupNotViable {
        group: String,
        blockers: Vec<(String, String)>,
    },
    SriovUnavailable,
    VfsDisabled {
        wanted: u16,
    },
    VfsIncomplete {
        enabled: usize,
        wanted: u16,
        capacity: u16,
    },
    VfsNotBound {
        count: usize,
        enabled: usize,
        first: PciAddress,
        driver: Option<String>,
    },
    /// `vfs` is `None` where the PF should be the parent.
    ParentsMissing {
        vfs: Option<usize>,
    },
    ParentsIncomplete {
        registered: usize,
        vfs: usize,
        first: PciAddress,
    },
    NoVgpuDevices,
    NvswitchWrongDriver {
        driver: Option<String>,
        wanted: &'static str,
    },
    NvswitchesUnused {
        count: usize,
    },
    FabricModeUndeclared,
    FabricConfigMissing {
        path: PathBuf,
    },
    FabricConfigInvalid {
        path: PathBuf,
        problem: String,
        wanted: FabricMode,
    },
    FabricModeMismatch {
        path: PathBuf,
        mode: FabricMode,
        wanted: FabricMode,
    },
    FabricManagerNotRunning,
    FabricRestartNeeded {
        running: FabricMode,
        configured: FabricMode,
    },
    NvlsmNotRunning,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Staleness {
    NotYet,
    Overdue { limit: Duration, reading: Option<PathBuf> },
    Panicked,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    pub message: String,
    /// What to do, with a warning where that disturbs running VMs.
    pub advice: String,
    /// For a root shell on the host. It holds no text from the host but PCI addresses.
    pub command: Option<String>,
}

impl Explanation {
    /// The whole fix, on one line.
    pub fn hint(&self) -> String {
        match &self.command {
            Some(command) => format!("{}: {command}", self.advice),
            None => self.advice.clone(),
        }
    }

    fn run(self, command: impl Into<String>) -> Self {
        Self { command: Some(command.into()), ..self }
    }
}

impl From<&ReadError> for Reason {
    fn from(error: &ReadError) -> Self {
        Self::SysfsUnreadable(error.clone())
    }
}

impl Reason {
    pub fn code(&self) -> &'static str {
        self.into()
    }

    pub fn status(&self) -> Status {
        match self {
            Self::ScanStale(_)
            | Self::SysfsUnreadable(_)
            | Self::AnnotationInvalid { .. }
            | Self::WorkloadUndeclared
            | Self::NodeUnread { .. }
            | Self::ProcessesNotVisible { .. }
            | Self::FabricModeUndeclared
            | Self::FabricConfigMissing { .. }
            | Self::FabricConfigInvalid { .. } => Status::Unknown,
            _ => Status::Fail,
        }
    }

    /// `address` is that of the GPU or switch that the reason is about.
    pub fn explain(&self, address: Option<PciAddress>) -> Explanation {
        let at = address.map(|address| address.to_string()).unwrap_or_default();
        match self {
            Self::ScanStale(Staleness::NotYet) => say("the first scan has not finished", "Wait for it; it takes milliseconds"),
            Self::ScanStale(Staleness::Overdue { limit, reading }) => say(
                format!(
                    "no scan finished within {}{}",
                    humantime::format_duration(*limit),
                    reading.as_ref().map(|path| format!("; stuck reading {}", path.display())).unwrap_or_default()
                ),
                "Look for a hung driver or mount in the kernel log; scans resume when the read returns",
            )
            .run("dmesg | tail -n 50"),
            Self::ScanStale(Staleness::Panicked) => say(
                "the last scan ended in a bug of the exporter",
                "Report it, with the exporter's log and the output of its snapshot command",
            ),
            Self::SysfsUnreadable(error) => say(
                error.to_string(),
                format!(
                    "Check the content and permissions of {}; in a container, mount the host's root and set --path.rootfs",
                    error.path.display()
                ),
            ),
            Self::NoGpus { ignored: 0 } => say(
                "no NVIDIA GPU is on the PCI bus",
                "If this host should have one, check its seating, its power and the firmware's slot settings",
            )
            .run("lspci -nn -d 10de:"),
            Self::NoGpus { ignored } => say(
                format!("every GPU is ignored ({ignored} found)"),
                "Give at least one GPU a role other than ignore, in the config file or the Node's annotation",
            ),
            Self::GpuGone { seen: true } => say(
                "the GPU was on the PCI bus and is gone",
                "If it was removed on purpose, ignore it or restart the exporter; otherwise look for the cause",
            )
            .run(format!("dmesg | grep -e {at} -e Xid")),
            Self::GpuGone { seen: false } => say(
                "the config file names a GPU here, but there is none",
                format!("Check the card at {at}, or correct its rule, or give it role ignore"),
            )
            .run("lspci -Dnn -d 10de:"),
            Self::GpusShort { found, expected } => say(
                format!("{found} of {expected} expected GPUs are on the PCI bus"),
                "Find the missing card, or lower the expected count",
            )
            .run("lspci -Dnn -d 10de:"),
            Self::AnnotationInvalid { name, problem } => {
                say(format!("Node annotation {name}: {problem}"), format!("Correct or remove the annotation {name}"))
            }
            Self::WorkloadUndeclared => say(
                "nothing says what this node's GPUs are for",
                format!("Set --workload or --default-workload to one of {}", list(Role::WORKLOADS)),
            ),
            Self::NodeUnread { why } => say(
                format!("the Node's label {WORKLOAD_LABEL} has not been read: {}", why.as_deref().unwrap_or("no answer yet")),
                "Check --node-name, and that the exporter reaches the API server and may get and watch nodes",
            ),
            Self::WorkloadLabelInvalid { problem } => say(
                format!("Node label {WORKLOAD_LABEL} is passed over: {problem}"),
                format!("Correct or remove the label {WORKLOAD_LABEL}"),
            ),
            Self::ModuleNotLoaded(state) => {
                say(module_state("nvidia", *state), "Install NVIDIA's driver, or wait for its container, or load it")
                    .run("modprobe nvidia")
            }
            Self::VgpuModuleNotLoaded(state) => say(
                module_state("nvidia_vgpu_vfio", *state),
                "Install the vGPU host driver, not the data-centre one, and load its module",
            )
            .run("modprobe nvidia_vgpu_vfio"),
            Self::VgpuDaemonNotRunning => {
                say("nvidia-vgpu-mgr is not running", "Start it, or under GPU Operator read the vGPU Manager pod's log")
                    .run("systemctl start nvidia-vgpu-mgr")
            }
            Self::ProcessesNotVisible { daemon } => say(
                format!("the host's processes are not visible (/proc/2 is not kthreadd), so {daemon} cannot be found"),
                "Mount the host's /proc under --path.rootfs or at --path.procfs, and check that hidepid and SELinux hide nothing",
            ),
            Self::GpuUnbound { wanted } => {
                say(format!("the GPU has no driver, and needs {wanted}"), "Unless provisioning is under way, bind it")
                    .run(bind(&at, wanted, false))
            }
            Self::PfOnStub => say(
                "the GPU is on pci-pf-stub, where sriov-manage holds it while it enables VFs",
                "If that lasts over a minute, the script failed; run it again",
            )
            .run(format!("{SRIOV_MANAGE} -e {at}")),
            Self::WrongDriver { driver, wanted } => say(
                format!("the GPU is on {driver}, not {wanted}"),
                "Rebind it, which takes it from any running VM or process that uses it",
            )
            .run(bind(&at, wanted, true)),
            Self::NvmlVersionMismatch { module } => say(
                format!("the NVML library does not match the loaded nvidia module ({})", module.as_deref().unwrap_or("version unknown")),
                "Install the matching library, or load the new module by a reboot, which stops running VMs",
            ),
            Self::GpuLost => say(
                "NVML reports that the GPU has fallen off the bus",
                "Confirm it in the kernel log, then drain and power-cycle the host, which stops running VMs",
            )
            .run(format!("dmesg | grep -e {at} -e Xid")),
            Self::IommuDisabled { fake_group } => say(
                if *fake_group { "the GPU's IOMMU group is a fake, made by VFIO's no-IOMMU mode" } else { "the GPU has no IOMMU group" },
                format!("To isolate {at}, enable VT-d or AMD-Vi in firmware, on Intel boot with intel_iommu=on, and reboot, which stops running VMs"),
            ),
            Self::VfsLeftEnabled { enabled } => say(
                format!("{enabled} VFs are still enabled, so vfio-pci refuses the GPU"),
                "Disable them, which stops any running VM that has a vGPU on this GPU",
            )
            .run(format!("{SRIOV_MANAGE} -d {at} || echo 0 > /sys/bus/pci/devices/{at}/sriov_numvfs")),
            Self::IommuGroupNotViable { group, blockers } => {
                let held = list(blockers.iter().map(|(member, driver)| format!("{member} on {driver}")));
                let unbind = |(member, _): &(String, String)| member.parse::<PciAddress>().ok().map(|at| unbind(&at.to_string()));
                Explanation {
                    command: blockers.iter().map(unbind).collect::<Option<Vec<_>>>().map(|steps| steps.join("; ")),
                    ..say(
                        format!("IOMMU group {group} also holds {held}"),
                        format!("Move {at} to a slot with its own group or, only if the host and its running VMs can do without them, unbind those devices"),
                    )
                }
            }
            Self::SriovUnavailable => say(
                "the GPU needs SR-IOV for vGPU, but its sriov_totalvfs is missing or 0",
                format!("Enable SR-IOV in firmware or, if {at} is a workstation card, turn its display mode off with displaymodeselector; both need a reboot, which stops running VMs"),
            ),
            Self::VfsDisabled { wanted } => {
                say(format!("0 of {wanted} VFs enabled"), "Enable them, as is needed after every boot")
                    .run(format!("{SRIOV_MANAGE} -e {at}"))
            }
            Self::VfsIncomplete { enabled, wanted, capacity } if wanted > capacity => say(
                format!("{enabled} of {wanted} VFs enabled, and the GPU has only {capacity}"),
                format!("Set vfs to {capacity} or less in the config file's rule for {at}"),
            ),
            Self::VfsIncomplete { enabled, wanted, .. } => say(
                format!("{enabled} of {wanted} VFs enabled"),
                format!("If the count stays, declare vfs: {enabled} in the config file, or {RECREATE_VFS}"),
            )
            .run(recreate_vfs(&at)),
            Self::VfsNotBound { count, enabled, first, driver } => say(
                format!("{count} of {enabled} VFs are not on nvidia; {first} {}", on(driver)),
                format!("If that lasts, check that the driver is the vGPU host's, and {RECREATE_VFS}"),
            )
            .run(recreate_vfs(&at)),
            Self::ParentsMissing { vfs } => say(
                match vfs {
                    None => "the GPU is not registered as an mdev parent".into(),
                    Some(vfs) => format!("none of its {vfs} VFs is an mdev parent or has nvidia/current_vgpu_type"),
                },
                format!("Register {at} again, and read that service's log if it is refused"),
            )
            .run("systemctl restart nvidia-vgpud"),
            Self::ParentsIncomplete { registered, vfs, first } => say(
                format!("{registered} of {vfs} VFs can hold a vGPU; {first} cannot"),
                format!("If that lasts, register the VFs of {at} again"),
            )
            .run("systemctl restart nvidia-vgpud"),
            Self::NoVgpuDevices => say(
                "no vGPU has been created on the GPU",
                format!("Create one on {at} with the vGPU device manager or mdevctl, or through a VF's nvidia/current_vgpu_type"),
            ),
            Self::NvswitchWrongDriver { driver, wanted } => say(
                format!("the NVSwitch {}, and needs {wanted}", on(driver)),
                "Set --fabric-mode if the model is wrong; otherwise bind it, which breaks NVLink in running VMs",
            )
            .run(bind(&at, wanted, driver.is_some())),
            Self::NvswitchesUnused { count } => say(
                format!("{count} NVSwitches have no driver, so VMs get no NVLink through them"),
                "If they need it, set up the switches and set --fabric-mode to full-passthrough or shared-nvswitch; if not, set it to none",
            ),
            Self::FabricModeUndeclared => say(
                "this board's NVSwitches are not on PCI and no Fabric Manager is seen, so the fabric model is unknown",
                "Set --fabric-mode to shared-nvswitch, full-passthrough or none",
            ),
            Self::FabricConfigMissing { path } => say(
                format!("Fabric Manager's file {} is under neither the driver root nor the host root", path.display()),
                "Install Fabric Manager, or name its file with --fabric-config",
            ),
            Self::FabricConfigInvalid { path, problem, wanted } => say(
                format!("{}: {problem}", path.display()),
                format!("Set the mode once, as FABRIC_MODE={}, in {}; a running Fabric Manager takes it only after a restart, which breaks NVLink in running VMs", *wanted as u8, path.display()),
            ),
            Self::FabricModeMismatch { path, mode, wanted } => say(
                format!("{} selects mode {}, and this node needs mode {}", path.display(), *mode as u8, *wanted as u8),
                format!("Set FABRIC_MODE={} there and restart Fabric Manager, which breaks NVLink in running VMs", *wanted as u8),
            )
            .run(RESTART_FABRIC_MANAGER),
            Self::FabricManagerNotRunning => {
                say("nv-fabricmanager is not running", "Start it; it exits at once if its version is not the driver's")
                    .run("systemctl start nvidia-fabricmanager")
            }
            Self::FabricRestartNeeded { running, configured } => say(
                format!("Fabric Manager started in mode {}, and its file now says {}", *running as u8, *configured as u8),
                "Restart it, which breaks NVLink in running VMs",
            )
            .run(RESTART_FABRIC_MANAGER),
            Self::NvlsmNotRunning => say(
                "nvlsm, the NVLink subnet manager, is not running",
                "Install it, load ib_umad, and restart Fabric Manager, which starts it and breaks NVLink in running VMs",
            )
            .run(format!("modprobe ib_umad && {RESTART_FABRIC_MANAGER}")),
        }
    }
}

fn say(message: impl Into<String>, advice: impl Into<String>) -> Explanation {
    Explanation { message: message.into(), advice: advice.into(), command: None }
}

const RECREATE_VFS: &str = "make the VFs anew, which stops any running VM that has a vGPU on this GPU";

/// The kernel cannot go from one count to another but through 0. `ALL` would unbind healthy cards too.
fn recreate_vfs(pf: &str) -> String {
    format!("{SRIOV_MANAGE} -d {pf} && {SRIOV_MANAGE} -e {pf}")
}

fn bind(at: &str, driver: &str, bound: bool) -> String {
    let module = if driver == "nvidia-nvswitch" { "nvidia" } else { driver };
    let steps = [
        Some(format!("modprobe {module}")),
        Some(format!("echo {driver} > /sys/bus/pci/devices/{at}/driver_override")),
        bound.then(|| unbind(at)),
        Some(format!("echo {at} > /sys/bus/pci/drivers_probe")),
    ];
    Vec::from_iter(steps.into_iter().flatten()).join(" && ")
}

fn unbind(at: &str) -> String {
    format!("echo {at} > /sys/bus/pci/devices/{at}/driver/unbind")
}

fn on(driver: &Option<String>) -> String {
    driver.as_ref().map_or_else(|| "has no driver".into(), |driver| format!("is on {driver}"))
}

fn module_state(name: &str, state: Option<ModuleState>) -> String {
    match state {
        Some(ModuleState::Coming) => format!("the {name} module is still loading"),
        Some(ModuleState::Going) => format!("the {name} module is unloading"),
        Some(ModuleState::Stateless) => {
            format!("the {name} module is not live: /sys/module/{name}/initstate is missing")
        }
        Some(ModuleState::Live) | None => format!("the {name} module is not loaded"),
    }
}
