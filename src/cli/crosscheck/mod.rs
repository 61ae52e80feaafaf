//! `crosscheck`: tests this program on a real host, and prints a bug report.

mod comparison;
mod nvidia_smi;

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow};

use super::args::Flags;
use super::check::{Question, scan_this_host};
use super::process::{exit_status, print};
use super::snapshot::{record, replay};
use crate::monitor::Report;
use crate::monitor::snapshot::{Snapshot, Summary};
use crate::report::json;
use crate::report::table::Table;
use crate::sources::nvml::default_timeout;
use crate::verdict;
use comparison::Comparison;

const NOT_RUN: &str = "nvidia-smi starts every GPU on the nvidia driver, so it is run only when there is one, and \
                       each has a role, is provisioned, responds, and is neither ignored nor confidential";

pub fn crosscheck(flags: &Flags) -> anyhow::Result<ExitCode> {
    // It comes first, as CUDA and nvidia-smi may load a module and make nodes.
    let snapshot = record(flags)?;
    let path = save(&snapshot).context("cannot save the snapshot in the temporary directory")?;
    let scan = scan_this_host(flags, Question { vm: None, starts_cuda: true, shows_vm_names: false })?;
    let report = Report { node: flags.node(), simulated: false, scan, run: None };
    let table = Table { status: &json::status(&report), gate: None }.to_string();
    let kernel = snapshot.kernel_version.as_deref().unwrap_or_default();
    print(format!("{} {}, Linux {kernel}\n\n{table}\n", env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION")))?;

    let (facts, on_host) = report.scan.facts.as_ref().zip(snapshot.verdict).context("the host could not be read")?;
    let mut comparison = Comparison::default();
    comparison.with_replay(&on_host, &Summary::of(&replay(flags, &path, None)?.1.verdict));
    comparison.with_cuda(&on_host, facts);
    let listed = if verdict::may_start_every_gpu(facts, &flags.policy()?.0) {
        nvidia_smi::list(flags.running.nvml_timeout.unwrap_or_else(|| default_timeout(facts.gpus().len())))
    } else {
        Err(anyhow!(NOT_RUN))
    };
    match &listed {
        Ok(listed) => comparison.with_nvidia_smi(&report, facts, listed),
        Err(why) => comparison.leave_out("nvidia-smi", why),
    }
    print(format!("{comparison}\nFor a bug report, attach this output and {}\n", path.display()))?;
    Ok(exit_status(comparison.status()))
}

/// Whoever ran this under `sudo` can read it.
fn save(snapshot: &Snapshot) -> anyhow::Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    let mut file =
        builder.prefix("gpu-readiness-").suffix(".snapshot").permissions(Permissions::from_mode(0o644)).tempfile()?;
    file.write_all(snapshot.to_string().as_bytes())?;
    Ok(file.keep()?.1)
}
