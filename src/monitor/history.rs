//! Notes and logs what changed from one verdict to the next.

use std::collections::BTreeMap;
use std::time::SystemTime;

use tracing::{field, info, warn};

use super::report::{Cause, Change, Event, History, Transition};
use crate::config::policy::Role;
use crate::sources::declaration::Sources;
use crate::sources::pci::PciAddress;
use crate::text::{Printable, grouped};
use crate::verdict::{Finding, Severity, Verdict};

/// The target of this module's log lines.
pub const TRANSITION_LOG: &str = module_path!();
const MAX_TRANSITIONS: usize = 100;
const MAX_EVENTS: usize = 100;

#[derive(Default)]
pub struct ChangeLog {
    pub history: History,
    /// The findings that have appeared in an event, and have not cleared.
    standing: Vec<Finding>,
    /// The first answers, which every start waits for, have all come.
    has_started: bool,
    /// The last role that each GPU had. Neither a stale scan nor an unread label changes a role.
    roles: BTreeMap<PciAddress, Role>,
    /// How many each GPU had when that was last known.
    vgpus: BTreeMap<PciAddress, usize>,
    source_errors: BTreeMap<&'static str, String>,
}

impl ChangeLog {
    pub fn note_sources(&mut self, sources: &Sources) {
        for (&source, result) in sources {
            match result {
                Err(error) if self.source_errors.get(source) != Some(error) => {
                    warn!(%source, error = Printable(error).to_string(), "source failing");
                    self.source_errors.insert(source, error.clone());
                }
                Ok(()) if self.source_errors.remove(source).is_some() => info!(%source, "source working"),
                _ => {}
            }
        }
    }

    /// `before` is `None` for the first verdict.
    pub fn note(&mut self, before: Option<&Verdict>, now: &Verdict, time: SystemTime) {
        for (&gate, &to) in &now.gates {
            let from = before.map(|before| before.gate(gate));
            if from == Some(to) {
                continue;
            }
            let cause = now.cause(gate.into()).map(|finding| Cause {
                reason: finding.reason.code,
                address: finding.address(),
                message: finding.message.clone(),
            });
            let reason = cause.as_ref().map(|cause| field::display(cause.reason));
            info!(%gate, from = from.map(field::display), %to, reason, "gate changed");

            let (count, since) = self.history.gates.entry(gate).or_insert((0, time));
            (*count, *since) = (*count + u64::from(from.is_some()), time);
            if self.history.recent.len() == MAX_TRANSITIONS {
                self.history.recent.pop_front();
            }
            self.history.recent.push_back(Transition { time, gate, from, to, cause });
        }

        if before.is_some_and(|before| before.status() != now.status()) {
            self.history.status_changed = Some(time);
        }
        self.note_events(now, time);

        for gpu in &now.gpus {
            let pci_address = gpu.facts.address;
            if let Some(to) = gpu.plan.role
                && let Some(from) = self.roles.insert(pci_address, to).filter(|&from| from != to)
            {
                info!(%pci_address, %from, %to, "role changed");
                self.history.role_changed = Some(time);
            }
            if let Ok(to) = gpu.facts.vgpus().map(|vgpus| vgpus.len())
                && let Some(from) = self.vgpus.insert(pci_address, to).filter(|&from| from > to)
            {
                info!(%pci_address, from, to, "vGPUs vanished");
            }
        }

        let earlier = before.map_or(&[][..], |before| &before.findings);
        missing_from(earlier, &now.findings).for_each(log);
    }

    fn note_events(&mut self, now: &Verdict, time: SystemTime) {
        self.has_started |= !now.is_stale() && !now.findings.iter().any(Finding::is_pending);
        // Notes come and go on a healthy host, and would push its outages out of the list.
        let is_news = |it: &&Finding| it.severity != Severity::Info && (self.has_started || !it.is_pending());
        let mut standing = Vec::from_iter(now.findings.iter().filter(is_news).cloned());
        let hidden = missing_from(&standing, &self.standing).filter(|gone| now.is_stale() || now.may_hide(gone));
        let hidden = Vec::from_iter(hidden.cloned());
        standing.extend(hidden);
        let cleared = missing_from(&standing, &self.standing).map(|finding| (Change::Cleared, finding));
        let appeared = missing_from(&self.standing, &standing).map(|finding| (Change::Appeared, finding));
        let changes = cleared.chain(appeared).map(|(change, finding)| {
            ((change, finding.reason.code, finding.severity), (finding.address(), finding.message.clone()))
        });
        for ((change, reason, severity), findings) in grouped(changes) {
            let events = &mut self.history.events;
            if events.len() == MAX_EVENTS {
                events.pop_front();
                self.history.events_dropped += 1;
            }
            events.push_back(Event { time, change, reason, severity, findings, node_status: now.status() });
        }
        self.standing = standing;
    }
}

/// Those of `findings` that `others` lacks.
fn missing_from<'a>(others: &'a [Finding], findings: &'a [Finding]) -> impl Iterator<Item = &'a Finding> {
    findings.iter().filter(|finding| !others.iter().any(|other| same(other, finding)))
}

/// A count that climbs while VFs come up is not news.
fn same(a: &Finding, b: &Finding) -> bool {
    (a.check, a.subject, a.reason) == (b.check, b.subject, b.reason)
}

fn log(finding: &Finding) {
    let (reason, pci_address) = (finding.reason.code, finding.address().map(field::display));
    let (fix, cause) = (Printable(finding.hint()).to_string(), Printable(&finding.message).to_string());
    match finding.severity {
        Severity::Critical => warn!(%reason, pci_address, cause, fix, "new finding"),
        Severity::Warning => warn!(%reason, pci_address, cause, fix, "new finding, not blocking"),
        Severity::Info => info!(%reason, pci_address, cause, "new finding, not blocking"),
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;
    use crate::host::simulation::{H100, Host};
    use crate::in_process::testing::{Exporter, VFIO, policy};
    use crate::text::list;
    use crate::verdict::{CHECKS, Gate, Staleness, Status, Subject};

    const A: &str = "0000:41:00.0";
    const B: &str = "0000:81:00.0";

    fn unbound(gpus: &[&str]) -> Verdict {
        having("gpu_unbound", gpus)
    }

    /// A fresh verdict in which these GPUs have a reason.
    fn having(code: &str, gpus: &[&str]) -> Verdict {
        let stale = Verdict::stale(&Staleness::NotYet);
        let mut all = CHECKS.iter().flat_map(|&check| check.reasons.iter().map(move |&reason| (check, reason)));
        let (check, reason) = all.find(|(_, reason)| reason.code == code).unwrap();
        let finding = |gpu: &&str| Finding {
            check,
            reason,
            subject: Subject::Gpu(gpu.parse().unwrap()),
            ..stale.findings[0].clone()
        };
        Verdict { findings: gpus.iter().map(finding).collect(), ..stale.clone() }
    }

    fn events(verdicts: impl IntoIterator<Item = Verdict>) -> Vec<String> {
        let mut change_log = ChangeLog::default();
        verdicts.into_iter().for_each(|verdict| change_log.note_events(&verdict, UNIX_EPOCH));
        let describe = |event: &Event| {
            let addresses = list(event.findings.iter().filter_map(|(address, _)| *address));
            format!("{} {} [{addresses}]", event.change, event.reason)
        };
        change_log.history.events.iter().map(describe).collect()
    }

    #[test]
    fn a_cause_that_strikes_two_gpus_in_one_scan_is_one_event() {
        let seen = events([unbound(&[]), unbound(&[A, B]), unbound(&[A, B])]);
        assert_eq!(seen, [format!("appeared gpu_unbound [{A}, {B}]")]);
    }

    #[test]
    fn a_cause_that_moves_to_another_gpu_is_recorded_though_no_gate_changes() {
        let seen = events([unbound(&[A]), unbound(&[A, B]), unbound(&[B])]);
        let expected = [("appeared", A), ("appeared", B), ("cleared", A)];
        assert_eq!(seen, expected.map(|(change, gpu)| format!("{change} gpu_unbound [{gpu}]")));
    }

    #[test]
    fn a_stale_verdict_clears_no_cause() {
        let stale = Verdict::stale(&Staleness::NotYet);
        let code = stale.findings[0].reason.code;
        let seen = events([unbound(&[A]), stale.clone(), stale, unbound(&[A])]);
        assert_eq!(seen[1..], [format!("appeared {code} []"), format!("cleared {code} []")]);
    }

    #[test]
    fn a_fault_is_cleared_only_once_its_check_passes_or_nothing_hides_it() {
        let (first, hidden) = (unbound(&[A]).findings.remove(0), having("gpu_not_responding", &[A]));
        let passed = Verdict { passed: vec![(first.check, first.subject)], ..hidden.clone() };
        let cleared = format!("cleared gpu_unbound [{A}]");
        assert!(!events([unbound(&[A]), hidden.clone(), unbound(&[A])]).contains(&cleared));
        assert!(events([unbound(&[A]), hidden.clone(), passed]).contains(&cleared));
        assert!(events([unbound(&[A]), hidden, unbound(&[])]).contains(&cleared));
    }

    #[test]
    fn a_gpus_fault_can_hide_the_nodes() {
        let mut broken_spec = having("cdi_spec_broken", &[A]);
        broken_spec.findings[0].subject = Subject::Node;
        let seen = events([broken_spec, unbound(&[A])]);
        assert_eq!(seen, ["appeared cdi_spec_broken []".into(), format!("appeared gpu_unbound [{A}]")]);
    }

    fn two_gpus() -> Exporter {
        let mut host = Host::new();
        host.gpu(A, H100, VFIO);
        host.gpu(B, H100, VFIO);
        host.behind(A, &["0000:40:01.0"]);
        host.behind(B, &["0000:80:01.0"]);
        host.hypervisor();
        Exporter::new(host, policy(Role::VmPassthrough))
    }

    #[test]
    fn a_gpu_that_returns_is_cleared_while_the_node_has_another_fault() {
        let mut exporter = two_gpus();
        exporter.host.remove("/dev/kvm");
        let present = exporter.verdict();
        assert!(!present.ready());
        for reason in ["gpu_not_responding", "gpu_missing"] {
            assert!(events([having(reason, &[A]), present.clone()]).contains(&format!("cleared {reason} [{A}]")));
        }
    }

    #[test]
    fn a_narrow_link_is_not_cleared_when_the_gpu_that_showed_it_leaves() {
        let mut exporter = two_gpus();
        exporter.host.lanes(A, 8);
        let mut verdicts = vec![exporter.verdict(), exporter.after(1).verdict()];
        exporter.host.unplug(B);
        verdicts.push(exporter.after(1).verdict());
        assert_eq!(events(verdicts), [format!("appeared link_degraded [{A}]"), format!("appeared gpu_missing [{B}]")]);
    }

    #[test]
    fn a_wait_for_an_answer_is_an_event_only_after_the_start_and_is_never_hidden() {
        let pending = having("nvml_pending", &[A]);
        assert_eq!(events([pending.clone(), unbound(&[])]), [""; 0]);
        let seen = events([unbound(&[]), pending, unbound(&[A])]);
        assert_eq!(seen[..2], ["appeared", "cleared"].map(|change| format!("{change} nvml_pending [{A}]")));
    }

    #[test]
    fn a_note_is_no_event() {
        let mut verdict = unbound(&[A]);
        verdict.findings[0].severity = Severity::Info;
        assert_eq!(events([verdict]), [""; 0]);
    }

    #[test]
    fn only_the_newest_events_are_kept() {
        let flapping = (0..200).flat_map(|_| [unbound(&[A]), unbound(&[])]);
        let mut change_log = ChangeLog::default();
        flapping.chain([unbound(&[B])]).for_each(|verdict| change_log.note_events(&verdict, UNIX_EPOCH));
        let History { events, events_dropped, .. } = change_log.history;
        assert_eq!((events.len(), events_dropped, events[99].findings[0].0), (100, 301, B.parse().ok()));
    }

    #[test]
    fn a_gate_that_changes_under_the_same_status_does_not_renew_the_status() {
        let unknown = Verdict::stale(&Staleness::NotYet);
        let (mut failed, mut failed_twice) = (unknown.clone(), unknown.clone());
        failed.gates.insert(Gate::Driver, Status::Fail);
        failed_twice.gates.extend([(Gate::Driver, Status::Fail), (Gate::VfioPci, Status::Fail)]);
        let (mut change_log, at) = (ChangeLog::default(), |second| UNIX_EPOCH + Duration::from_secs(second));
        change_log.note(None, &unknown, at(1));
        assert_eq!(change_log.history.status_changed, None);
        change_log.note(Some(&unknown), &failed, at(2));
        change_log.note(Some(&failed), &failed_twice, at(3));
        assert_eq!(change_log.history.status_changed, Some(at(2)));
    }

    #[test]
    fn the_list_keeps_the_newest_and_the_count_keeps_all() {
        let closed = Verdict::stale(&Staleness::NotYet);
        let mut open = closed.clone();
        open.gates.insert(Gate::Driver, Status::Pass);
        let (verdicts, mut change_log) = ([closed, open], ChangeLog::default());
        let at = |second: usize| UNIX_EPOCH + Duration::from_secs(second as u64);
        for second in 1..=250 {
            change_log.note(Some(&verdicts[(second - 1) % 2]), &verdicts[second % 2], at(second));
        }
        let History { recent, gates, .. } = change_log.history;
        assert_eq!((recent.len(), recent[0].time), (100, at(151)));
        assert_eq!(gates[&Gate::Driver], (250, at(250)));
    }
}
