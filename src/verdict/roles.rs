//! Gives each GPU its role.

use strum::{Display, VariantArray};

use super::Reason;
use crate::facts::{Facts, Gpu, Module, ReadError};
use crate::policy::{Cluster, Policy, Role, parse_workload_file};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum WorkloadSource {
    Flag,
    Config,
    Label,
    File,
    Default,
    Inferred,
}

/// The role of every GPU that has none of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    pub role: Role,
    pub source: WorkloadSource,
}

/// The first source that speaks. One that cannot be read stops the search, since it might have spoken.
pub fn workload(facts: &Facts, policy: &Policy) -> Result<Workload, Reason> {
    type Ask<'a> = &'a dyn Fn() -> Result<Option<Role>, Reason>;
    let sources: [(WorkloadSource, Ask<'_>); 6] = [
        (WorkloadSource::Flag, &|| Ok(policy.flags.workload)),
        (WorkloadSource::Config, &|| Ok(policy.config.workload)),
        (WorkloadSource::Label, &|| labelled(&policy.cluster)),
        (WorkloadSource::File, &|| in_file(facts)),
        (WorkloadSource::Default, &|| Ok(policy.default_workload)),
        (WorkloadSource::Inferred, &|| inferred(facts, policy)),
    ];
    for (source, ask) in sources {
        if let Some(role) = ask()? {
            return Ok(Workload { role, source });
        }
    }
    Err(Reason::WorkloadUndeclared)
}

pub fn role(gpu: &Gpu, policy: &Policy, workload: Option<Workload>) -> Option<Role> {
    policy.own_role(gpu.address, Some(gpu.device_id)).or(workload.map(|workload| workload.role))
}

/// Whether the `vgpu_daemon` check will run on this host.
pub fn wants_vgpu_daemon(facts: &Facts, policy: &Policy) -> bool {
    let workload = workload(facts, policy).ok();
    !policy.skips(super::Check::VgpuDaemon)
        && facts.gpus().iter().any(|gpu| role(gpu, policy, workload) == Some(Role::VmVgpu))
}

fn labelled(cluster: &Cluster) -> Result<Option<Role>, Reason> {
    match cluster {
        Cluster::Unused => Ok(None),
        Cluster::Unread(why) => Err(Reason::NodeUnread { why: why.clone() }),
        // GPU Operator takes an invalid label for none, and provisions the node accordingly.
        Cluster::Read(node) => Ok(node.workload().unwrap_or(None)),
    }
}

fn in_file(facts: &Facts) -> Result<Option<Role>, Reason> {
    let Some((path, content)) = &facts.workload_file else {
        return Ok(None);
    };
    parse_workload_file(content.known()?.map_or("", String::as_str))
        .map_err(|problem| Reason::SysfsUnreadable(ReadError::new(path, problem)))
}

/// Never `container`: a passthrough node looks like one before it is provisioned.
fn inferred(facts: &Facts, policy: &Policy) -> Result<Option<Role>, Reason> {
    if facts.module(Module::NvidiaVgpuVfio).known()?.is_some() {
        return Ok(Some(Role::VmVgpu));
    }
    let mut gpus = facts.gpus().iter().filter(|gpu| role(gpu, policy, None) != Some(Role::Ignore));
    Ok(gpus.any(Gpu::on_vfio).then_some(Role::VmPassthrough))
}
