//! Runs the checks that apply, and combines their results into gates and findings.

use super::check::{Check, Kind, Reach, Rule};
use super::checks::{CHECKS, boot_loader_error, vm};
use super::context::Context;
use super::finding::Finding;
use super::outcome::{Outcome, PROBE_PENDING, SOURCE_FAILED, SYSFS_UNREADABLE, Subject, Unmet};
use super::plan::PlannedGpu;
use super::reason::Problem;
use super::status::{Gate, Gates, Status};
use super::{JudgedGpu, Verdict, capacity, unavailable, usage, verification};
use crate::config::policy::{Policy, Role};
use crate::config::set::Set;
use crate::sources::Facts;
use crate::sources::background::NOT_READ_YET;
use crate::sources::pci::DeviceId;

/// The cause that a skipped check is listed with.
pub const SKIPPED: &str = "skipped";

pub fn judge(facts: &Facts, policy: &Policy) -> Verdict {
    judge_by(CHECKS, &Context::new(facts, policy))
}

fn judge_by(checks: &[&'static Check], context: &Context<'_>) -> Verdict {
    let mut results = Results::default();
    for &check in checks {
        if !vm::has_a_say(check, context) {
            continue;
        }
        if check.is_skipped(context) && !vm::is_asked(check, context) {
            results.not_evaluated(check, SKIPPED.into());
        } else if check.is_precondition() || context.can_judge_gpus() {
            check.rules.iter().for_each(|rule| results.run(check, rule, context));
        }
    }

    let required = Gate::required(context.policy.require_vgpu_devices());
    let status = |gpu: &PlannedGpu<'_>, gates| match gpu.plan.role {
        Some(Role::Ignore) => Status::NotApplicable,
        Some(role) if context.can_judge_gpus() => results.of_gpu(gpu.subject(), role, gates),
        _ => Status::Unknown,
    };
    let judge_gpu = |gpu: &PlannedGpu<'_>| JudgedGpu {
        facts: gpu.facts.clone(),
        model: model(context.facts, gpu.facts.device_id),
        uuid: context.facts.nvml.uuids.get(&gpu.facts.address).cloned(),
        plan: gpu.plan.clone(),
        usage: usage::of(context.facts, gpu),
        capacity: capacity::of(context.facts, gpu.facts),
        status: status(gpu, required),
        not_verified_by: verification::lacking(context, gpu),
        closed: Gates::all().iter().filter(|&gate| !status(gpu, gate.into()).is_open()).collect(),
    };
    let is_about_the_node = context.vm.is_none();
    let listed = context.gpus.iter().filter(|gpu| is_about_the_node || !gpu.is(Role::Ignore));
    let gpus: Vec<JudgedGpu> = listed.map(judge_gpu).collect();
    let mut findings = results.findings(required);
    if !context.can_judge_gpus() {
        // No GPU is ready until the node's preconditions hold.
        findings.iter_mut().filter(|it| it.subject == Subject::Node).for_each(|it| it.roles = Set::all());
    }
    let is_in_use =
        |subject| gpus.iter().any(|gpu| Subject::Gpu(gpu.facts.address) == subject && gpu.usage.in_use == Ok(true));
    findings.iter_mut().filter(|finding| is_in_use(finding.subject)).for_each(Finding::withhold_command);
    Verdict {
        gates: Gates::all().iter().map(|gate| (gate, results.of_gate(gate))).collect(),
        required,
        unavailable: unavailable::count(context, &gpus, &findings),
        findings,
        gpus,
        passed: results.passed(),
        not_evaluated: results.not_evaluated,
        boot_loader_error: boot_loader_error(context),
        vm: context.policy.vm.clone(),
        workload: if is_about_the_node { context.workload.as_ref().ok().copied() } else { None },
        expected_gpus: if is_about_the_node { context.policy.expect_gpus(context.facts.node()) } else { None },
        fabric: if context.can_judge_gpus() { context.fabric.in_use(context.fabric_mode) } else { None },
    }
}

fn model(facts: &Facts, device_id: DeviceId) -> Option<String> {
    let listed = facts.models.of_host().last_good.and_then(|names| names.get(&device_id));
    listed.map(String::as_str).or(device_id.common_name()).map(Into::into)
}

/// One check on one subject.
struct CheckResult {
    check: &'static Check,
    subject: Subject,
    reach: Reach,
    problem: Option<Problem>,
}

impl CheckResult {
    /// A warning or a note neither closes a gate nor makes one applicable.
    fn status(&self) -> Status {
        let closed = |problem: &Problem| problem.reason.effect.gate_status().unwrap_or(Status::NotApplicable);
        self.problem.as_ref().map_or(Status::Pass, closed)
    }

    fn closes(&self) -> Gates {
        if self.status().is_open() { Gates::empty() } else { self.reach.gates }
    }

    /// Whether `later` would tell the reader nothing more. Whatever gate it closes, this one closes too.
    fn explains(&self, later: &Self) -> bool {
        let (Some(cause), Some(effect)) = (&self.problem, &later.problem) else { return false };
        let follows = later.check.follows.contains(&self.check) && !effect.independent;
        // Several checks of a device can fail on one unreadable file.
        let repeats = cause == effect && self.subject != Subject::Node;
        self.subject == later.subject
            && (repeats || follows && !self.status().is_open())
            && self.status() <= later.status()
            && self.closes().is_superset(later.closes())
    }
}

#[derive(Default)]
struct Results {
    all: Vec<CheckResult>,
    not_evaluated: Vec<(&'static Check, String)>,
}

impl Results {
    fn run(&mut self, check: &'static Check, rule: &Rule, context: &Context<'_>) {
        match *rule {
            Rule::Node { reach, test } => {
                if let Some(reach) = reach(context).filter(|&reach| vm::depends_on(check, reach, context)) {
                    self.add(check, Subject::Node, reach, test(context));
                }
            }
            Rule::Gpu { gates, test } => {
                for gpu in context.gpus.iter().filter(|gpu| !gpu.is(Role::Ignore)) {
                    if let Some(gates) = gates(context, gpu) {
                        self.add(check, gpu.subject(), Reach { gates, ..Reach::NOTHING }, test(context, gpu));
                    }
                }
            }
            Rule::Switch { reach, test } => {
                let Some(reach) = reach(context).filter(|&reach| vm::depends_on(check, reach, context)) else { return };
                for switch in context.facts.switches() {
                    self.add(check, Subject::Switch(switch.address), reach, test(context, switch));
                }
            }
            Rule::OnceReady { test } => {
                if Gate::required(context.policy.require_vgpu_devices()).iter().all(|gate| self.of_gate(gate).is_open())
                {
                    self.add(check, Subject::Node, Reach::NOTHING, test(context));
                }
            }
            Rule::Search { reach, .. } if !vm::depends_on(check, reach, context) => {}
            Rule::Search { reach, find } => {
                for (subject, unmet) in find(context) {
                    self.add(check, subject, reach, Err(unmet));
                }
            }
        }
    }

    fn add(&mut self, check: &'static Check, subject: Subject, reach: Reach, outcome: Outcome) {
        debug_assert!(check.closes.is_superset(reach.gates), "{check} does not declare {:?}", reach.gates);
        let problem = match outcome {
            Ok(()) if check.kind == Kind::Veto => {
                return self.all.push(CheckResult { check, subject, reach: Reach::NOTHING, problem: None });
            }
            Ok(()) => None,
            Err(Unmet::Problem(problem)) => Some(problem),
            Err(Unmet::Pending) if reach.gates.is_empty() => return self.not_evaluated(check, NOT_READ_YET.into()),
            Err(Unmet::Pending) => Some(PROBE_PENDING.because("the first read of the hardware has not ended")),
            Err(Unmet::NotEvaluated(cause)) => return self.not_evaluated(check, cause),
            Err(Unmet::Unreadable(error)) if check.is_essential() => Some(SYSFS_UNREADABLE.because(error.to_string())),
            Err(Unmet::Unreadable(error)) if error.is_failure() => {
                return self.add(check, subject, reach, Err(Unmet::Failed(error.to_string())));
            }
            Err(Unmet::Unreadable(error)) => return self.not_evaluated(check, error.to_string()),
            Err(Unmet::Failed(cause)) if reach.gates.is_empty() => return self.not_evaluated(check, cause),
            Err(Unmet::Failed(cause)) => Some(SOURCE_FAILED.because(cause)),
        };
        self.all.push(CheckResult { check, subject, reach, problem });
    }

    /// Keeps the first cause.
    fn not_evaluated(&mut self, check: &'static Check, cause: String) {
        if self.not_evaluated.iter().all(|(listed, _)| *listed != check) {
            self.not_evaluated.push((check, cause));
        }
    }

    fn passed(&self) -> Vec<(&'static Check, Subject)> {
        let (passes, problems): (Vec<_>, Vec<_>) = self.all.iter().partition(|result| result.problem.is_none());
        let key = |result: &CheckResult| (result.check, result.subject);
        passes.into_iter().map(key).filter(|&pass| problems.iter().all(|problem| key(problem) != pass)).collect()
    }

    fn of_gate(&self, gate: Gate) -> Status {
        Status::combine(self.all.iter().filter(|result| result.reach.gates.contains(gate)).map(CheckResult::status))
    }

    /// A GPU's own checks, and those that its role depends on. Another GPU's trouble does not count.
    fn of_gpu(&self, gpu: Subject, role: Role, required: Gates) -> Status {
        let counts = |result: &&CheckResult| {
            (result.subject == gpu || result.reach.roles.contains(role)) && !result.reach.gates.is_disjoint(required)
        };
        Status::combine(self.all.iter().filter(counts).map(CheckResult::status)).min(Status::Pass)
    }

    fn findings(&self, required: Gates) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (index, result) in self.all.iter().enumerate() {
            let Some(problem) = &result.problem else { continue };
            let (earlier, later) = (&self.all[..index], &self.all[index + 1..]);
            if earlier.iter().any(|cause| cause.explains(result)) {
                continue;
            }
            // It also stands for the results that it explains.
            let mut reach = result.reach;
            for effect in later.iter().filter(|effect| result.explains(effect)) {
                reach.roles = reach.roles | effect.reach.roles;
            }
            findings.push(Finding::new(result.check, result.subject, problem.clone(), reach, required));
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::simulation::{H100, Host};
    use crate::in_process::testing::{A, Exporter, VFIO, policy};
    use crate::verdict::reason::{Effect, Reason};
    use crate::verdict::status::Severity;

    const fn check(name: &'static str, follows: &'static [&'static Check], rules: &'static [Rule]) -> Check {
        Check { name, about: "", kind: Kind::Optional, closes: Gate::VFIO, follows, reasons: &[], rules }
    }

    const fn on_vfio_gate(test: fn(&Context<'_>, &PlannedGpu<'_>) -> Outcome) -> Rule {
        Rule::Gpu { gates: |_, _| Some(Gate::VfioPci.into()), test }
    }

    static NOTE: Reason = Reason { code: "note", effect: Effect::Note, means: "", fix: "" };
    static WARNING: Reason = Reason { code: "warning", effect: Effect::Warning, means: "", fix: "" };
    static FAILURE: Reason = Reason { code: "failure", effect: Effect::Fail, means: "", fix: "" };
    static NOTES: Check = check("notes", &[], &[on_vfio_gate(|_, _| Err(NOTE.because("").into()))]);
    static WARNS: Check = check("warns", &[&NOTES], &[on_vfio_gate(|_, _| Err(WARNING.because("").into()))]);
    static FAILS: Check = check("fails", &[&WARNS], &[on_vfio_gate(|_, _| Err(FAILURE.because("").into()))]);
    static BLIND: Check =
        check("blind", &[], &[on_vfio_gate(|_, _| Err((&crate::host::ReadError::missing("/file")).into()))]);

    fn verdict(checks: &[&'static Check]) -> Verdict {
        let mut host = Host::new();
        host.gpu(A, H100, VFIO);
        let policy = policy(Role::VmPassthrough);
        let facts = Exporter::new(host.clone(), policy.clone()).scan_files(host.into_recording()).facts.unwrap();
        judge_by(checks, &Context::new(&facts, &policy))
    }

    #[test]
    fn a_note_or_a_warning_closes_no_gate_and_hides_nothing() {
        let mild = verdict(&[&NOTES, &WARNS]);
        assert_eq!((mild.gate(Gate::VfioPci), mild.gpus[0].status), (Status::NotApplicable, Status::Pass));
        let severities = verdict(&[&NOTES, &WARNS, &FAILS]).findings.into_iter().map(|finding| finding.severity);
        assert_eq!(Vec::from_iter(severities), [Severity::Info, Severity::Warning, Severity::Critical]);
    }

    #[test]
    fn an_optional_check_without_its_input_is_listed_and_changes_no_status() {
        let verdict = verdict(&[&BLIND]);
        assert!(verdict.ready() && verdict.findings.is_empty());
        assert_eq!(verdict.not_evaluated, [(&BLIND, "cannot read /file: it does not exist".into())]);
    }

    #[test]
    fn every_check_has_its_own_name_and_follows_only_earlier_ones() {
        for (index, check) in CHECKS.iter().enumerate() {
            let earlier = &CHECKS[..index];
            assert!(!earlier.contains(check) && check.follows.iter().all(|cause| earlier.contains(cause)), "{check}");
        }
    }
}
