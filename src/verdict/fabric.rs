//! Picks the fabric model, and checks the switches and Fabric Manager against it.

use super::node_checks::daemon;
use super::{Memory, Outcome, Reason};
use crate::facts::{Daemon, DaemonState, FabricConfig, FabricMode, Facts, ReadError, Switch, is_vfio_driver};
use crate::policy::{FabricModel, Role};

const SWITCH_DRIVER: &str = "nvidia-nvswitch";

#[derive(Clone, Debug, PartialEq)]
pub enum Fabric {
    Absent,
    /// As GPU Operator leaves a passthrough node by default.
    Unused,
    /// The switches go to a guest, and Fabric Manager runs there.
    InGuest,
    /// Fabric Manager runs on the host, in this mode.
    OnHost(FabricMode),
    Undeclared,
    /// The fact that would pick the model cannot be read.
    Unreadable(ReadError),
}

pub fn model(facts: &Facts, declared: FabricModel, roles: &[Role]) -> Fabric {
    match declared {
        _ if !facts.has_fabric() => Fabric::Absent,
        FabricModel::None => Fabric::Absent,
        FabricModel::FullPassthrough => Fabric::InGuest,
        FabricModel::SharedNvswitch => Fabric::OnHost(FabricMode::SharedNvswitch),
        FabricModel::Vgpu => Fabric::OnHost(FabricMode::Vgpu),
        FabricModel::Auto if roles.contains(&Role::VmVgpu) => Fabric::OnHost(FabricMode::Vgpu),
        FabricModel::Auto if roles.iter().any(|role| role.is_passthrough()) => for_passthrough(facts),
        // Mode 0 is both bare metal and, in a guest, full passthrough.
        FabricModel::Auto | FabricModel::BareMetal => Fabric::OnHost(FabricMode::FullPassthrough),
    }
}

fn for_passthrough(facts: &Facts) -> Fabric {
    let shared = Fabric::OnHost(FabricMode::SharedNvswitch);
    if facts.switches().is_empty() {
        return match facts.daemon(Daemon::FabricManager) {
            DaemonState::Running(_) => shared,
            DaemonState::Stopped | DaemonState::Hidden => Fabric::Undeclared,
            DaemonState::Unreadable(error) => Fabric::Unreadable(error.clone()),
        };
    }
    let mut drivers = facts.switches().iter().map(|switch| &switch.driver);
    if drivers.clone().any(|driver| driver.found().is_some_and(|name| name == SWITCH_DRIVER)) {
        shared
    } else if let Some(error) = drivers.clone().find_map(|driver| driver.known().err()) {
        Fabric::Unreadable(error.clone())
    } else if drivers.all(|driver| driver.found().is_none()) {
        Fabric::Unused
    } else {
        Fabric::InGuest
    }
}

pub fn nvswitch_binding(switch: &Switch, fabric: &Fabric) -> Outcome {
    let driver = switch.driver.known()?;
    let (wanted, bound) = match fabric {
        Fabric::InGuest => ("vfio-pci", driver.is_some_and(|name| is_vfio_driver(name))),
        _ => (SWITCH_DRIVER, driver.is_some_and(|name| name == SWITCH_DRIVER)),
    };
    if bound { Ok(()) } else { Err(Reason::NvswitchWrongDriver { driver: driver.cloned(), wanted }) }
}

pub fn fabric_manager(facts: &Facts, config: &FabricConfig, wanted: FabricMode, memory: &Memory) -> Outcome {
    match config.clone() {
        FabricConfig::Unreadable(error) => return Err(Reason::SysfsUnreadable(error)),
        FabricConfig::Missing { path } => return Err(Reason::FabricConfigMissing { path }),
        FabricConfig::Invalid { path, problem } => return Err(Reason::FabricConfigInvalid { path, problem, wanted }),
        FabricConfig::Mode { path, mode } if mode != wanted => {
            return Err(Reason::FabricModeMismatch { path, mode, wanted });
        }
        FabricConfig::Mode { .. } => {}
    }
    daemon(facts, Daemon::FabricManager, Reason::FabricManagerNotRunning)?;
    if let DaemonState::Running(process) = *facts.daemon(Daemon::FabricManager)
        && let Some(running) = memory.fabric_mode_of(process).filter(|&running| running != wanted)
    {
        return Err(Reason::FabricRestartNeeded { running, configured: wanted });
    }
    if facts.has_hidden_switches() { daemon(facts, Daemon::Nvlsm, Reason::NvlsmNotRunning) } else { Ok(()) }
}
