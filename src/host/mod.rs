//! Reads a host into [`Facts`]. Never writes, never judges, and knows nothing of roles.

pub mod fabric_config;
mod files;
mod gpu;
mod mdev;
pub mod models;
mod modules;
pub mod nvml;
pub mod pci;
pub mod processes;
mod recording;
pub mod source;
mod tree;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use strum::VariantArray;

use crate::facts::{Daemon, DaemonState, DeviceId, Facts, Module, ModuleState, ReadError, Reading};
use crate::text;
pub use files::{Files, Progress};
pub use recording::{Entry, Recording};
pub use source::{FileKind, Source};
pub use tree::{Roots, Tree};

pub const DRIVER_ROOT: &str = "/run/nvidia/driver";
pub const WORKLOAD_FILE: &str = "/run/nvidia/validations/workload-type";

/// The host paths that differ from one installation to the next.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub driver_root: PathBuf,
    pub workload_file: Option<PathBuf>,
    pub fabric_config: Option<PathBuf>,
}

impl Default for Layout {
    fn default() -> Self {
        Self { driver_root: DRIVER_ROOT.into(), workload_file: Some(WORKLOAD_FILE.into()), fabric_config: None }
    }
}

impl Layout {
    /// Where the driver's files are looked for: under the driver root, then under the host root.
    fn roots(&self) -> [&Path; 2] {
        [&self.driver_root, Path::new("/")]
    }
}

/// Reads one host again and again. What it keeps between scans only saves work.
pub struct Reader {
    pub layout: Layout,
    models: BTreeMap<DeviceId, Option<String>>,
    daemons: BTreeMap<Daemon, DaemonState>,
    documents: Vec<PathBuf>,
}

impl Reader {
    pub fn new(layout: Layout) -> Self {
        Self { layout, models: BTreeMap::new(), daemons: BTreeMap::new(), documents: Vec::new() }
    }

    /// Searching the processes is the dearest part of a scan, so `wants_vgpu_daemon` is shown the
    /// rest of the facts and says whether to look for that daemon.
    pub fn read(&mut self, files: Files<'_>, wants_vgpu_daemon: impl FnOnce(&Facts) -> bool) -> Facts {
        self.documents = self.layout.workload_file.iter().cloned().collect();
        let mut facts = Facts {
            pci: pci::read(files),
            modules: Module::VARIANTS.iter().map(|&module| (module, modules::state(files, module).into())).collect(),
            driver: None,
            workload_file: self.layout.workload_file.clone().map(|path| {
                let text = workload_file(files, &path);
                (path, text.into())
            }),
            daemons: BTreeMap::new(),
            fabric_config: None,
        };
        if *facts.module(Module::Nvidia) == Reading::Found(ModuleState::Live) {
            facts.driver = modules::driver_load(files);
        }
        self.name_gpus(files, &mut facts);

        let wanted = [
            wants_vgpu_daemon(&facts).then_some(Daemon::VgpuManager),
            facts.has_fabric().then_some(Daemon::FabricManager),
            facts.has_hidden_switches().then_some(Daemon::Nvlsm),
        ];
        facts.daemons = processes::find(files, &Vec::from_iter(wanted.into_iter().flatten()), &self.daemons);
        self.daemons.clone_from(&facts.daemons);

        if facts.has_fabric() {
            let manager = facts.daemon(Daemon::FabricManager);
            facts.fabric_config = Some(fabric_config::read(files, &self.layout, manager, &mut self.documents));
        }
        facts
    }

    /// The ordinary files that the last scan read or looked for.
    pub fn documents(&self) -> &[PathBuf] {
        &self.documents
    }

    fn name_gpus(&mut self, files: Files<'_>, facts: &mut Facts) {
        let ids = facts.gpus().iter().map(|gpu| gpu.device_id);
        let new: Vec<DeviceId> = ids.filter(|id| !self.models.contains_key(id)).collect();
        if !new.is_empty() {
            let names = models::read(files, &new);
            self.models.extend(new.iter().map(|id| (*id, names.get(id).cloned())));
        }
        for gpu in facts.pci.iter_mut().flat_map(|pci| &mut pci.gpus) {
            gpu.model = self.models.get(&gpu.device_id).cloned().flatten();
        }
    }
}

fn workload_file(files: Files<'_>, path: &Path) -> files::Read<String> {
    let decode = |bytes: Vec<u8>| text::decode(&bytes).ok_or_else(|| ReadError::new(path, "it is not a text file"));
    files.bytes(path, FileKind::Document(64 << 10))?.map(decode).transpose()
}
