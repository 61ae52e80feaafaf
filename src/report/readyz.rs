//! The answer to `/readyz`, in the form of Kubernetes' own health endpoints.

use std::fmt::Write;

use crate::text::Printable;
use crate::verdict::{Finding, Gate, Verdict};

/// Which gates a request is about.
#[derive(Clone, Debug, Default)]
pub struct Question {
    /// `None` for the node.
    pub gate: Option<Gate>,
    pub exclude: Vec<Gate>,
}

impl Question {
    fn counts(&self, verdict: &Verdict, gate: Gate) -> bool {
        let asked = self.gate.map_or_else(|| verdict.required.contains(&gate), |asked| asked == gate);
        asked && (verdict.is_stale() || !self.exclude.contains(&gate))
    }

    pub fn is_open(&self, verdict: &Verdict) -> bool {
        verdict.gates.iter().all(|(&gate, status)| status.is_open() || !self.counts(verdict, gate))
    }

    pub fn cause<'a>(&self, verdict: &'a Verdict) -> Option<&'a Finding> {
        let gates: Vec<Gate> = verdict.gates.keys().copied().filter(|&gate| self.counts(verdict, gate)).collect();
        verdict.cause(&gates)
    }

    /// A line per gate, then the result.
    pub fn verbose(&self, verdict: &Verdict) -> String {
        let mut text = String::new();
        for &gate in verdict.gates.keys().filter(|&&gate| self.gate.is_none_or(|asked| asked == gate)) {
            let _ = match verdict.causes(&[gate])[..] {
                [] if !self.exclude.contains(&gate) => writeln!(text, "[+]{gate} ok"),
                [only] if self.counts(verdict, gate) => writeln!(text, "[-]{gate} failed: {}", Printable(only)),
                [first, ref more @ ..] if self.counts(verdict, gate) => {
                    writeln!(text, "[-]{gate} failed: {}, and {} more", Printable(first), more.len())
                }
                _ => writeln!(text, "[+]{gate} excluded: ok"),
            };
        }
        text + if self.is_open(verdict) { "readyz check passed\n" } else { "readyz check failed\n" }
    }
}
