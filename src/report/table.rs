//! The verdict for a terminal. The writer strips the colours where they are not wanted.

use std::fmt::{self, Display};

use anstyle::{AnsiColor, Style};

use super::{Report, driver_name, gpu_headline, headline, host_vgpu_mode, or_unknown};
use crate::text::Printable;
use crate::verdict::{Finding, Gate, JudgedGpu, Status};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const COLUMNS: [&str; 9] = ["GPU", "STATUS", "ROLE", "DRIVER", "VGPU MODE", "VFS", "PARENTS", "VGPUS", "MODEL"];

pub struct Table<'a> {
    pub report: &'a Report,
    /// The gate that was asked about, if not the node.
    pub gate: Option<Gate>,
}

impl Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = &self.report.scan.verdict;
        let status = verdict.status();
        write!(
            f,
            "{}: {}",
            paint(BOLD, &self.report.node),
            paint(colour(status).bold(), headline(status).to_uppercase())
        )?;
        if let Some(gate) = self.gate {
            write!(f, "; gate {gate} is {}", if verdict.gate(gate).is_open() { "open" } else { "closed" })?;
        }
        if let Some(workload) = verdict.workload {
            write!(f, "  (workload {}, source: {})", workload.role, workload.source)?;
        }
        write!(f, "\ngates:")?;
        for (gate, &status) in &verdict.gates {
            let word = if status == Status::NotApplicable { "n/a".into() } else { status.to_string() };
            let optional = !status.is_open() && !verdict.required.contains(gate);
            let (style, note) = if optional { (DIM, " (optional)") } else { (colour(status), "") };
            write!(f, "  {}", paint(style, format!("{gate} {word}{note}")))?;
        }
        writeln!(f)?;
        if !verdict.gpus.is_empty() {
            writeln!(f)?;
            write_gpus(f, &verdict.gpus)?;
        }
        let blocks =
            |finding: &Finding| finding.blocking || self.gate.is_some_and(|gate| finding.gates.contains(&gate));
        let (blocking, notes): (Vec<&Finding>, _) = verdict.findings.iter().partition(|finding| blocks(finding));
        blocking.into_iter().chain(notes).try_for_each(|finding| write_finding(f, finding, blocks(finding)))
    }
}

fn write_gpus(f: &mut fmt::Formatter<'_>, gpus: &[JudgedGpu]) -> fmt::Result {
    let mut rows = vec![COLUMNS.map(|title| (BOLD, title.to_owned()))];
    rows.extend(gpus.iter().map(row));
    let width = |column: usize| rows.iter().map(|row| row[column].1.chars().count()).max().unwrap_or(0);
    for row in &rows {
        for (column, (style, text)) in row.iter().enumerate() {
            let padding = if column + 1 == row.len() { 0 } else { width(column) + 2 - text.chars().count() };
            write!(f, "{style}{text}{style:#}{:padding$}", "")?;
        }
        writeln!(f)?;
    }
    Ok(())
}

fn row(gpu: &JudgedGpu) -> [(Style, String); COLUMNS.len()] {
    let facts = &gpu.facts;
    let vfs = match (facts.vfs_enabled(), facts.total_vfs.known()) {
        (Some(0), Ok(None)) => "-".into(),
        (enabled, _) => format!("{}/{}", or_unknown(enabled), or_unknown(facts.total_vfs.found())),
    };
    let parents = match facts.vendor_vfio_types().map(|types| types.len()) {
        Ok(count @ 1..) => format!("{count} (vendor VFIO)"),
        _ => or_unknown(facts.mdev_parents()),
    };
    let mut row = [
        facts.address.to_string(),
        gpu_headline(gpu).into(),
        or_unknown(gpu.plan.role),
        driver_name(&facts.driver).into(),
        or_unknown(host_vgpu_mode(gpu)),
        vfs,
        parents,
        or_unknown(facts.vgpus().ok().map(|types| types.len())),
        facts.model.clone().unwrap_or_else(|| format!("10de:{}", facts.device_id)),
    ]
    .map(|text| (Style::new(), Printable(text).to_string()));
    row[1].0 = colour(gpu.status);
    row
}

fn write_finding(f: &mut fmt::Formatter<'_>, finding: &Finding, blocks: bool) -> fmt::Result {
    let status = finding.reason.status();
    let label =
        if blocks { paint(colour(status).bold(), status.to_string().to_uppercase()) } else { paint(DIM, "NOTE") };
    let explanation = finding.explain();
    writeln!(f, "\n{label} {}", Printable(finding))?;
    writeln!(f, "  fix: {}", Printable(explanation.advice))?;
    explanation.command.iter().try_for_each(|command| writeln!(f, "       {}", paint(BOLD, command)))
}

fn colour(status: Status) -> Style {
    match status {
        Status::Fail => AnsiColor::Red.on_default(),
        Status::Unknown => AnsiColor::Yellow.on_default(),
        Status::Pass => AnsiColor::Green.on_default(),
        Status::NotApplicable => DIM,
    }
}

fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", Printable(text))
}
