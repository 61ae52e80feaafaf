//! The checks on the node as a whole, the fabric aside.

use std::collections::BTreeMap;

use super::{Memory, Outcome, Reason};
use crate::facts::{Daemon, DaemonState, DeviceId, Facts, Module, ModuleState, PciAddress};
use crate::policy::{EXPECT_ANNOTATION, IGNORE_ANNOTATION, Policy, Role};

/// Every way in which the `gpus` check does not pass.
pub fn gpus(facts: &Facts, policy: &Policy, memory: &Memory) -> Vec<(Option<PciAddress>, Reason)> {
    let pci = match &facts.pci {
        Ok(pci) => pci,
        Err(error) => return vec![(None, error.into())],
    };
    let counts = |address, device_id| policy.own_role(address, device_id) != Some(Role::Ignore);

    let named = policy.config.gpus.iter().filter_map(|rule| Some((rule.pci_address?, rule.device_id)));
    let remembered = memory.gpus.iter().map(|(&address, &id)| (address, Some(id)));
    let known: BTreeMap<PciAddress, Option<DeviceId>> = named.chain(remembered).collect();
    let mut faults: Vec<_> = known
        .into_iter()
        .filter(|&(address, device_id)| !pci.may_have_gpu(address) && counts(address, device_id))
        .map(|(address, _)| (Some(address), Reason::GpuGone { seen: memory.gpus.contains_key(&address) }))
        .collect();

    let unidentified =
        pci.unidentified.iter().filter(|(address, _)| counts(**address, memory.gpus.get(address).copied()));
    let (found, at_most) = (pci.gpus.len(), pci.gpus.len() + pci.unidentified.len());
    let usable = pci.gpus.iter().any(|gpu| counts(gpu.address, Some(gpu.device_id)));
    let named_losses = faults.len();
    if !usable && unidentified.clone().next().is_none() {
        faults.push((None, Reason::NoGpus { ignored: at_most }));
    }
    if let Some(expected) = policy.expect_gpus().filter(|&expected| at_most + named_losses < expected.into()) {
        faults.push((None, Reason::GpusShort { found, expected }));
    }
    faults.extend(unidentified.map(|(&address, error)| (Some(address), error.into())));

    if let Some(node) = policy.cluster.node() {
        let problems = [(EXPECT_ANNOTATION, node.expect_gpus().err()), (IGNORE_ANNOTATION, node.ignore_gpus().err())];
        let invalid =
            |(name, problem): (_, Option<_>)| Some((None, Reason::AnnotationInvalid { name, problem: problem? }));
        faults.extend(problems.into_iter().filter_map(invalid));
    }
    faults
}

pub fn module(facts: &Facts, module: Module, otherwise: fn(Option<ModuleState>) -> Reason) -> Outcome {
    match facts.module(module).known()?.copied() {
        Some(ModuleState::Live) => Ok(()),
        state => Err(otherwise(state)),
    }
}

pub fn daemon(facts: &Facts, daemon: Daemon, stopped: Reason) -> Outcome {
    match facts.daemon(daemon) {
        DaemonState::Running(_) => Ok(()),
        DaemonState::Stopped => Err(stopped),
        DaemonState::Hidden => Err(Reason::ProcessesNotVisible { daemon }),
        DaemonState::Unreadable(error) => Err(error.into()),
    }
}
