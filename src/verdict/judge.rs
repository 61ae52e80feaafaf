//! Runs the checks that apply, and combines them into gates and findings.

use strum::VariantArray;

use super::fabric::{self, Fabric};
use super::gpu_checks::{self, VGPU_GATES};
use super::plan::{Plan, plans};
use super::{Check, Finding, Gate, JudgedGpu, Memory, Outcome, Reason, Status, Verdict, node_checks};
use crate::facts::{Daemon, Facts, Gpu, Module, PciAddress};
use crate::policy::{Policy, Role};

pub fn judge(facts: &Facts, policy: &Policy, memory: &Memory) -> Verdict {
    let (workload, plans) = plans(facts, policy, memory);
    let mut results = Results { policy, all: Vec::new() };

    for (address, reason) in node_checks::gpus(facts, policy, memory) {
        results.add(Check::Gpus, address, Gate::VARIANTS, Err(reason));
    }
    if let Some(problem) = policy.cluster.node().and_then(|node| node.workload().err()) {
        results.add(Check::Workload, None, &[], Err(Reason::WorkloadLabelInvalid { problem }));
    }
    let roles: Option<Vec<Role>> = plans.iter().map(|plan| plan.role).collect();
    match (&roles, &workload) {
        (None, Err(reason)) => results.add(Check::Workload, None, Gate::VARIANTS, Err(reason.clone())),
        _ => run_checks(&mut results, facts, roles.as_deref().unwrap_or_default(), &plans, memory),
    }
    results.all.sort_by_key(|result| result.check);

    let required = Gate::required(policy.require_vgpu_devices());
    let judge_gpu = |(gpu, plan): (&Gpu, Plan)| {
        let status = if roles.is_some() { results.of_gpu(gpu.address, plan.role, &required) } else { Status::Unknown };
        JudgedGpu {
            facts: gpu.clone(),
            status: if plan.role == Some(Role::Ignore) { Status::NotApplicable } else { status },
            plan,
        }
    };
    Verdict {
        gates: Gate::VARIANTS.iter().map(|&gate| (gate, results.of_gate(gate))).collect(),
        findings: results.findings(&required),
        gpus: facts.gpus().iter().zip(plans).map(judge_gpu).collect(),
        workload: workload.ok(),
        required,
    }
}

/// Every check below `workload`.
fn run_checks(results: &mut Results<'_>, facts: &Facts, roles: &[Role], plans: &[Plan], memory: &Memory) {
    let mut module_gates = Vec::new();
    if roles.iter().any(|role| role.needs_nvidia()) {
        module_gates.push(Gate::Driver);
    }
    if roles.contains(&Role::VmVgpu) {
        module_gates.extend(VGPU_GATES);
        let module = node_checks::module(facts, Module::NvidiaVgpuVfio, Reason::VgpuModuleNotLoaded);
        results.add(Check::VgpuModule, None, VGPU_GATES, module);
        let daemon = node_checks::daemon(facts, Daemon::VgpuManager, Reason::VgpuDaemonNotRunning);
        results.add(Check::VgpuDaemon, None, VGPU_GATES, daemon);
    }

    for (gpu, plan) in facts.gpus().iter().zip(plans) {
        for (check, gates, outcome) in gpu_checks::run(gpu, plan, memory) {
            results.add(check, Some(gpu.address), gates, outcome);
        }
    }

    let fabric = fabric::model(facts, results.policy.fabric_mode(), roles);
    run_fabric_checks(results, facts, &fabric, memory);

    let module = node_checks::module(facts, Module::Nvidia, Reason::ModuleNotLoaded);
    match &fabric {
        Fabric::OnHost(_) => module_gates.extend([Gate::Driver, Gate::FabricManager]),
        // Whether the fabric needs the module is not known, which matters only if it is not there.
        Fabric::Unreadable(error) if module.is_err() => {
            results.add(Check::NvidiaModule, None, &[Gate::Driver, Gate::FabricManager], Err(error.into()));
        }
        _ => {}
    }
    if !module_gates.is_empty() {
        results.add(Check::NvidiaModule, None, &module_gates, module);
    }
}

fn run_fabric_checks(results: &mut Results<'_>, facts: &Facts, fabric: &Fabric, memory: &Memory) {
    let gate = &[Gate::FabricManager];
    let (gates, outcome): (&[Gate], Outcome) = match fabric {
        Fabric::Absent => return,
        Fabric::Unused => (&[], Err(Reason::NvswitchesUnused { count: facts.switches().len() })),
        Fabric::Undeclared => (gate, Err(Reason::FabricModeUndeclared)),
        Fabric::Unreadable(error) => (gate, Err(error.into())),
        Fabric::InGuest | Fabric::OnHost(_) => {
            for switch in facts.switches() {
                results.add(
                    Check::NvswitchBinding,
                    Some(switch.address),
                    gate,
                    fabric::nvswitch_binding(switch, fabric),
                );
            }
            (gate, Ok(()))
        }
    };
    results.add(Check::NvswitchBinding, None, gates, outcome);
    match (fabric, &facts.fabric_config) {
        (Fabric::OnHost(wanted), Some(config)) => {
            results.add(Check::FabricManager, None, gate, fabric::fabric_manager(facts, config, *wanted, memory));
        }
        (Fabric::Unreadable(error), _) if results.policy.skips(Check::NvswitchBinding) => {
            results.add(Check::FabricManager, None, gate, Err(error.into()));
        }
        _ => {}
    }
}

/// One check on one subject.
struct CheckResult {
    check: Check,
    address: Option<PciAddress>,
    gates: Vec<Gate>,
    outcome: Outcome,
}

impl CheckResult {
    fn status(&self) -> Status {
        self.outcome.as_ref().map_or_else(Reason::status, |()| Status::Pass)
    }

    fn counts_toward(&self, gates: &[Gate]) -> bool {
        self.gates.iter().any(|gate| gates.contains(gate))
    }
}

struct Results<'a> {
    policy: &'a Policy,
    all: Vec<CheckResult>,
}

impl Results<'_> {
    fn add(&mut self, check: Check, address: Option<PciAddress>, gates: &[Gate], outcome: Outcome) {
        if !self.policy.skips(check) {
            self.all.push(CheckResult { check, address, gates: gates.to_vec(), outcome });
        }
    }

    fn of_gate(&self, gate: Gate) -> Status {
        Status::combine(self.all.iter().filter(|result| result.counts_toward(&[gate])).map(CheckResult::status))
    }

    /// A GPU's own checks, and those of the node that it depends on. Another GPU's trouble does not count.
    fn of_gpu(&self, address: PciAddress, role: Option<Role>, required: &[Gate]) -> Status {
        let concerns_it = |result: &&CheckResult| match result.check {
            _ if result.gates.contains(&Gate::FabricManager) => !result.check.is_precondition(),
            Check::NvidiaModule => role.is_some_and(Role::needs_nvidia),
            Check::VgpuModule | Check::VgpuDaemon => role == Some(Role::VmVgpu),
            _ => result.address == Some(address),
        };
        let blocking = self.all.iter().filter(|result| result.counts_toward(required));
        Status::combine(blocking.filter(concerns_it).map(CheckResult::status)).min(Status::Pass)
    }

    /// A device reports only its first finding: the later ones mostly follow from it.
    fn findings(&self, required: &[Gate]) -> Vec<Finding> {
        let mut findings: Vec<Finding> = Vec::new();
        for result in &self.all {
            let Err(reason) = &result.outcome else { continue };
            if result.address.is_none() || findings.iter().all(|earlier| earlier.address != result.address) {
                findings.push(Finding {
                    check: result.check,
                    address: result.address,
                    reason: reason.clone(),
                    gates: result.gates.clone(),
                    blocking: result.counts_toward(required),
                });
            }
        }
        findings
    }
}
