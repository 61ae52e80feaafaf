//! A recording of a host's raw files, to be judged elsewhere and later.

mod format;
mod recorder;
mod scrub;

use std::sync::Arc;

use crate::facts::NvmlAnswer;
use crate::host::{Files, Layout, Progress, Reader, Recording, Source, pci};
use crate::policy::Cluster;
pub use format::LARGEST_FILE;
use recorder::Recorder;

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub node: String,
    pub layout: Layout,
    pub files: Recording,
    /// If the flags that it was taken with allowed asking.
    pub nvml: Option<NvmlAnswer>,
    /// If it was taken with `--kubernetes`.
    pub kubernetes: Option<Cluster>,
}

/// Records what a scan reads for any role, less what is private. Blocks for as long as a read does.
pub fn record(source: Arc<dyn Source>, layout: &Layout, progress: &Progress) -> Recording {
    let recorder = Recorder::new(source);
    let files = Files { source: &recorder, progress };
    let mut reader = Reader::new(layout.clone());
    let facts = reader.read(files, |_| true);
    record_every_function(files);
    scrub::scrub(recorder.finish(), &facts, &reader)
}

/// Today's rules pass over most functions after one look; a later release's may not.
fn record_every_function(files: Files<'_>) {
    let names = files.list(pci::DEVICES.as_ref()).ok().flatten().unwrap_or_default();
    for folder in pci::addresses(&names).into_iter().map(pci::folder) {
        for attribute in ["vendor", "device", "class", "sriov_totalvfs"] {
            let _ = files.text(&folder.join(attribute));
        }
        for link in ["driver", "iommu_group", "physfn"] {
            let _ = files.link(&folder.join(link));
        }
    }
}
