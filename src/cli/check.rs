//! `check` and `snapshot`: the commands that look once.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use tracing::warn;

use super::args::{CheckArgs, Flags, Output, Paths};
use super::process::{block_on, print};
use super::{NOT_READY, UNKNOWN_OR_MISUSED};
use crate::host::{Progress, Tree};
use crate::monitor::{Nvml, Scanner, within};
use crate::policy::{Cluster, Policy};
use crate::report::table::Table;
use crate::report::{Report, json};
use crate::snapshot::{self, Snapshot};
use crate::verdict::{Reason, Status};

pub fn check(flags: &Flags, args: &CheckArgs) -> anyhow::Result<ExitCode> {
    let (scanner, policy, node) = match &args.from {
        Some(path) => replay(flags, path)?,
        None => (flags.live_scanner(&flags.roots()?), live_policy(flags)?, flags.node()),
    };
    let (scan, _) = scanner.judge_once(&policy, flags.running.scan_timeout);
    let report = Report { node, simulated: false, scan, run: None };
    print(match args.output {
        Output::Table => Table { report: &report, gate: args.gate }.to_string(),
        Output::Json => json::encode(&report),
    })?;
    let verdict = &report.scan.verdict;
    Ok(match args.gate.map_or_else(|| verdict.status(), |gate| verdict.gate(gate)) {
        Status::Pass | Status::NotApplicable => ExitCode::SUCCESS,
        Status::Fail => NOT_READY.into(),
        Status::Unknown => UNKNOWN_OR_MISUSED.into(),
    })
}

pub fn snapshot(flags: &Flags) -> anyhow::Result<ExitCode> {
    let (roots, policy, timeout) = (flags.roots()?, live_policy(flags)?, flags.running.scan_timeout);
    let (scanner, progress) = (flags.live_scanner(&roots), Progress::default());
    let (layout, reading) = (flags.layout(), progress.clone());
    let files = within(timeout, &progress, move || snapshot::record(Arc::new(Tree::open(&roots)), &layout, &reading))
        .map_err(|why| anyhow!("cannot record the host: {}", Reason::ScanStale(why).explain(None).message))?;
    let (_, nvml) = scanner.judge_once(&policy, timeout);
    let kubernetes = flags.uses_kubernetes().then_some(policy.cluster);
    print(Snapshot { node: flags.node(), layout: flags.layout(), files, nvml, kubernetes }.to_string())
}

fn live_policy(flags: &Flags) -> anyhow::Result<Policy> {
    let (mut policy, _) = flags.policy()?;
    if flags.uses_kubernetes() {
        policy.cluster = block_on(async {
            Ok(match flags.node_api().await? {
                Some(api) => api.read().await,
                None => Cluster::Unused,
            })
        })?;
    }
    Ok(policy)
}

fn replay(flags: &Flags, path: &Path) -> anyhow::Result<(Scanner, Policy, String)> {
    let Snapshot { node, mut layout, files, nvml, kubernetes } =
        load(path).with_context(|| format!("cannot open snapshot {}", path.display()))?;
    // An empty --workload-file names no path: it is a rule about roles.
    let no_workload_file = flags.paths.workload_file.clone().filter(|path| path.is_empty());
    layout.workload_file.take_if(|_| no_workload_file.is_some());
    if flags.paths != (Paths { workload_file: no_workload_file, ..Paths::default() }) {
        warn!("flags that name host paths have no effect on a snapshot, which holds its own");
    }

    let (mut policy, _) = flags.policy()?;
    if flags.uses_kubernetes() {
        policy.cluster = kubernetes.unwrap_or_else(|| Cluster::Unread(Some("the snapshot has no Node".into())));
    }
    let files = Arc::new(files);
    let scanner = Scanner::new(Box::new(move || files.clone()), layout, flags.nvml(Nvml::Recorded(nvml)));
    Ok((scanner, policy, flags.running.node_name.clone().unwrap_or(node)))
}

fn load(path: &Path) -> anyhow::Result<Snapshot> {
    let input: Box<dyn Read> = if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    input.take(snapshot::LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    Snapshot::parse(&bytes).map_err(|problem| anyhow!(problem))
}
