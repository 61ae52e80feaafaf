//! Says which sources of facts worked in a scan.

use crate::facts::{DaemonState, FabricConfig, Facts, Gpu};
use crate::policy::Cluster;
use crate::report::{SourceName, Sources};
use crate::verdict::{Check, Reason, Status, Verdict};

/// A source that this host has no use for is left out, and so is an ignored GPU's trouble.
pub fn of_host(facts: &Facts, verdict: &Verdict, cluster: &Cluster, nvml: Option<bool>) -> Sources {
    let unreadable = |check| {
        verdict
            .findings
            .iter()
            .any(|finding| finding.check == check && matches!(finding.reason, Reason::SysfsUnreadable(_)))
    };
    let gpus = || verdict.gpus.iter().filter(|gpu| gpu.status != Status::NotApplicable).map(|gpu| &gpu.facts);
    let switches_read = facts.switches().iter().all(|switch| switch.driver.known().is_ok());
    let daemon_known = |state: &DaemonState| matches!(state, DaemonState::Running(_) | DaemonState::Stopped);
    let fabric_config = facts.fabric_config.as_ref().filter(|config| !matches!(config, FabricConfig::Missing { .. }));
    let workload_file = facts.workload_file.as_ref().map(|(_, content)| content.known().is_ok());
    [
        (SourceName::Pci, Some(!unreadable(Check::Gpus) && switches_read && gpus().all(was_read))),
        (SourceName::Modules, Some(facts.modules.values().all(|state| state.known().is_ok()))),
        (SourceName::Mdev, gpus().map(|gpu| gpu.parents.is_ok() && gpu.mdevs.is_ok()).min()),
        (SourceName::Processes, facts.daemons.values().map(daemon_known).min()),
        (SourceName::FabricConfig, fabric_config.map(|config| matches!(config, FabricConfig::Mode { .. }))),
        (SourceName::WorkloadFile, workload_file),
        (SourceName::Nvml, nvml),
        (SourceName::Kubernetes, (*cluster != Cluster::Unused).then(|| cluster.node().is_some())),
    ]
    .into_iter()
    .filter_map(|(source, worked)| Some((source, worked?)))
    .collect()
}

fn was_read(gpu: &Gpu) -> bool {
    gpu.driver.known().is_ok()
        && gpu.total_vfs.known().is_ok()
        && gpu
            .iommu_group
            .known()
            .is_ok_and(|group| group.is_none_or(|group| group.fake.is_ok() && group.others.is_ok()))
        && gpu.vendor_vfio_types().is_ok()
        && gpu.vfs.iter().flatten().all(|vf| vf.driver.known().is_ok())
}
