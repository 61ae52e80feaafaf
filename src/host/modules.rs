//! Reads the state of kernel modules.

use std::path::Path;

use super::files::{Files, Read, required};
use crate::facts::{DriverLoad, Module, ModuleState};

const MODULES: &str = "/sys/module";

pub fn state(files: Files<'_>, module: Module) -> Read<ModuleState> {
    let folder = Path::new(MODULES).join(module.to_string());
    if files.inode(&folder)?.is_none() {
        // With no sysfs at all, nothing is known.
        return required(Path::new(MODULES), |path| files.inode(path)).map(|_| None);
    }
    let state = files.value(&folder.join("initstate"), "live, coming or going", |text| match text {
        "live" => Some(ModuleState::Live),
        "coming" => Some(ModuleState::Coming),
        "going" => Some(ModuleState::Going),
        _ => None,
    })?;
    Ok(state.or(Some(ModuleState::Stateless)))
}

pub fn driver_load(files: Files<'_>) -> Option<DriverLoad> {
    let folder = Path::new(MODULES).join("nvidia");
    Some(DriverLoad {
        inode: files.inode(&folder).ok()??,
        version: files.text(&folder.join("version")).ok().flatten().filter(|version| !version.is_empty()),
    })
}
