//! A problem that a check found with one subject.

use std::fmt;

use super::check::{Check, Reach};
use super::checks::nvml::NVML_PENDING;
use super::outcome::{PROBE_PENDING, Subject};
use super::reason::{ADDRESS, Effect, Problem, Reason};
use super::status::{Gates, Severity, Status};
use crate::config::policy::Role;
use crate::config::set::Set;
use crate::sources::pci::PciAddress;

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub check: &'static Check,
    pub subject: Subject,
    pub reason: &'static Reason,
    pub message: String,
    pub advice: String,
    pub command: Option<String>,
    /// Empty for a warning or a note.
    pub closes: Gates,
    /// It closes those gates for every GPU in these roles, and not only for its subject.
    pub roles: Set<Role>,
    pub severity: Severity,
}

impl Finding {
    /// `required` are the gates that make the node ready.
    pub(super) fn new(
        check: &'static Check,
        subject: Subject,
        problem: Problem,
        Reach { gates, roles }: Reach,
        required: Gates,
    ) -> Self {
        let Problem { reason, message, advice, command, .. } = problem;
        let closes = if reason.effect.gate_status().is_some() { gates } else { Gates::empty() };
        let severity = match reason.effect {
            Effect::Warning => Severity::Warning,
            _ if closes.is_disjoint(required) => Severity::Info,
            _ => Severity::Critical,
        };
        let advice = match subject.address() {
            Some(address) => advice.replace(ADDRESS, &address.to_string()),
            None => advice.replace(ADDRESS, "the GPU"),
        };
        Self { check, subject, reason, message, advice, command, closes, roles, severity }
    }

    /// For a GPU that is in use, whatever the command is.
    pub(super) fn withhold_command(&mut self) {
        if self.command.take().is_some() {
            self.advice += ". There is no command while a VM has the GPU";
        }
    }

    pub fn address(&self) -> Option<PciAddress> {
        self.subject.address()
    }

    /// A warning or a note has the status `fail` too.
    pub fn status(&self) -> Status {
        self.reason.effect.gate_status().unwrap_or(Status::Fail)
    }

    /// Whether it keeps the node from being ready.
    pub fn is_blocking(&self) -> bool {
        self.severity == Severity::Critical
    }

    /// It only says that a first answer is awaited.
    pub fn is_pending(&self) -> bool {
        [&PROBE_PENDING, &NVML_PENDING].contains(&self.reason)
    }

    /// Whether it counts for a GPU that is not its subject. For one without a role, any role's may.
    pub fn holds_back(&self, role: Option<Role>) -> bool {
        role.map_or(!self.roles.is_empty(), |role| self.roles.contains(role))
    }

    /// The whole fix, on one line.
    pub fn hint(&self) -> String {
        match &self.command {
            Some(command) => format!("{}: {command}", self.advice),
            None => self.advice.clone(),
        }
    }
}

/// `0000:41:00.0: 8 of 16 VFs enabled (vfs_incomplete)`
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(address) = self.address() {
            write!(f, "{address}: ")?;
        }
        write!(f, "{} ({})", self.message, self.reason.code)
    }
}
