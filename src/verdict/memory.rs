//! What one scan cannot know. Time comes in as an argument.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::nvml::NvmlMemory;
use crate::facts::{Daemon, DaemonState, DeviceId, FabricConfig, FabricMode, Facts, PciAddress, Process};

/// A VF can pass for a GPU for an instant, and must not be missed when it goes.
const STAY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct Memory {
    newcomers: BTreeMap<PciAddress, Instant>,
    pub(super) gpus: BTreeMap<PciAddress, DeviceId>,
    /// Fabric Manager reads its mode once, as it starts. If its file turns out to be another, as when the driver
    /// root is mounted late, what was read from the wrong one says nothing.
    fabric_manager: Option<(Process, PathBuf, FabricMode)>,
    pub nvml: NvmlMemory,
}

impl Memory {
    pub fn observe(&mut self, facts: &Facts, now: Instant) {
        let earlier = std::mem::take(&mut self.newcomers);
        for gpu in facts.gpus() {
            let since = earlier.get(&gpu.address).copied().unwrap_or(now);
            if self.gpus.contains_key(&gpu.address) || now - since >= STAY {
                self.gpus.insert(gpu.address, gpu.device_id);
            } else {
                self.newcomers.insert(gpu.address, since);
            }
            for vf in gpu.vfs.iter().flatten() {
                self.gpus.remove(&vf.address);
            }
        }

        if let DaemonState::Running(process) = *facts.daemon(Daemon::FabricManager)
            && let Some(FabricConfig::Mode { path, mode }) = &facts.fabric_config
            && self.fabric_manager.as_ref().is_none_or(|(seen, file, _)| (*seen, file) != (process, path))
        {
            self.fabric_manager = Some((process, path.clone(), *mode));
        }

        self.nvml.observe(facts);
    }

    /// When another scan would settle something, however long the interval is.
    pub fn next_look(&self) -> Option<Instant> {
        self.newcomers.values().min().map(|&since| since + STAY)
    }

    pub(super) fn fabric_mode_of(&self, process: Process) -> Option<FabricMode> {
        self.fabric_manager.as_ref().filter(|(seen, ..)| *seen == process).map(|(.., mode)| *mode)
    }
}
