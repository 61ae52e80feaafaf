//! Finds NVIDIA's daemons among the host's processes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::files::{Files, Read};
use super::source::FileKind;
use crate::facts::{Daemon, DaemonState, Process, ReadError};

/// In the host's own pid namespace, process 2 is the kernel's thread starter.
pub const KTHREADD_PID: u32 = 2;

pub fn file(pid: u32, name: &str) -> PathBuf {
    format!("/proc/{pid}/{name}").into()
}

/// The daemon that a `comm` names. The kernel keeps 15 bytes of a name.
pub fn daemon_named(comm: &str) -> Option<Daemon> {
    match comm {
        "nvidia-vgpu-mgr" => Some(Daemon::VgpuManager),
        "nv-fabricmanage" => Some(Daemon::FabricManager),
        "nvlsm" => Some(Daemon::Nvlsm),
        _ => None,
    }
}

/// The state of each `wanted` daemon. All processes are searched only if one is no longer where it was `before`.
pub fn find(
    files: Files<'_>,
    wanted: &[Daemon],
    before: &BTreeMap<Daemon, DaemonState>,
) -> BTreeMap<Daemon, DaemonState> {
    let mut searched = None;
    let state = |&daemon: &Daemon| match before.get(&daemon) {
        Some(&DaemonState::Running(process)) if identify(files, process.pid) == Ok(Some((daemon, process))) => {
            (daemon, DaemonState::Running(process))
        }
        _ => (daemon, searched.get_or_insert_with(|| Search::run(files)).state(daemon)),
    };
    wanted.iter().map(state).collect()
}

struct Search {
    /// The oldest process of each name; a younger one is its child.
    found: BTreeMap<Daemon, Process>,
    /// What can be said of a daemon that was not found.
    otherwise: DaemonState,
}

impl Search {
    fn run(files: Files<'_>) -> Self {
        let mut found = BTreeMap::new();
        let (names, mut first_error) = match files.list(Path::new("/proc")) {
            Ok(names) => (names.unwrap_or_default(), None),
            Err(error) => (Vec::new(), Some(error)),
        };
        let mut pids: Vec<u32> = names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect();
        pids.sort_unstable();
        for pid in pids {
            match identify(files, pid) {
                Ok(Some((daemon, process))) => {
                    let oldest = found.entry(daemon).or_insert(process);
                    *oldest = process.min(*oldest);
                }
                Ok(None) => {}
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        let visible = files.text(&file(KTHREADD_PID, "comm")) == Ok(Some("kthreadd".into()));
        let otherwise = match first_error {
            _ if !visible => DaemonState::Hidden,
            Some(error) => DaemonState::Unreadable(error),
            None => DaemonState::Stopped,
        };
        Self { found, otherwise }
    }

    fn state(&self, daemon: Daemon) -> DaemonState {
        self.found.get(&daemon).map_or_else(|| self.otherwise.clone(), |&process| DaemonState::Running(process))
    }
}

/// The daemon that `pid` is, unless it is a zombie.
fn identify(files: Files<'_>, pid: u32) -> Read<(Daemon, Process)> {
    let Some(daemon) = files.text(&file(pid, "comm"))?.as_deref().and_then(daemon_named) else {
        return Ok(None);
    };
    let stat = files.value(&file(pid, "stat"), "a process's status", parse_stat)?;
    let alive = stat.filter(|(state, _)| !matches!(state, 'Z' | 'X' | 'x'));
    Ok(alive.map(|(_, start_ticks)| (daemon, Process { start_ticks, pid })))
}

/// Fields 3 and 22, the state and the start time. The name before them may hold spaces and brackets.
pub fn parse_stat(stat: &str) -> Option<(char, u64)> {
    let mut fields = stat.rsplit_once(')')?.1.split_ascii_whitespace();
    Some((fields.next()?.parse().ok()?, fields.nth(18)?.parse().ok()?))
}

pub fn command_line(files: Files<'_>, pid: u32) -> Result<Vec<u8>, ReadError> {
    Ok(files.bytes(&file(pid, "cmdline"), FileKind::Document(64 << 10))?.unwrap_or_default())
}

/// In seconds since 1970.
pub fn boot_time(files: Files<'_>) -> Option<u64> {
    let stat = files.bytes(Path::new("/proc/stat"), FileKind::Document(4 << 20)).ok()??;
    String::from_utf8_lossy(&stat).lines().find_map(|line| line.strip_prefix("btime ")?.trim().parse().ok())
}
