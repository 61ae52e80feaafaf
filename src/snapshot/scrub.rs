//! Makes a recording fit for a public bug report, without changing any verdict on it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::facts::{DeviceId, Facts};
use crate::host::processes::{self, KTHREADD_PID};
use crate::host::source::Errno;
use crate::host::{Entry, Reader, Recording, fabric_config, models};
use crate::text;

pub fn scrub(mut recording: Recording, facts: &Facts, reader: &Reader) -> Recording {
    keep_only_daemons(&mut recording);

    let ids: Vec<DeviceId> = facts.gpus().iter().map(|gpu| gpu.device_id).collect();
    for place in models::PLACES {
        rewrite(&mut recording, Path::new(place), |bytes| {
            let lines = models::parse(bytes, &ids).into_iter().map(|(id, name)| format!("\t{id}  {name}\n"));
            format!("10de  NVIDIA Corporation\n{}", String::from_iter(lines)).into()
        });
    }

    // Any process can take Fabric Manager's name and name any file, so only what is about the mode stays.
    for path in reader.documents() {
        let is_workload_file = reader.layout.workload_file.as_ref() == Some(path);
        let keep = |line: &str| is_workload_file || line.to_ascii_uppercase().contains("FABRIC_MODE");
        rewrite(&mut recording, path, |bytes| keep_settings(bytes, keep));
    }
    replace_uuids(recording)
}

/// Drops comments and the lines that `keep` refuses, but not their line ends: an error names its line.
fn keep_settings(bytes: &[u8], keep: impl Fn(&str) -> bool) -> Vec<u8> {
    let Some(text) = text::decode(bytes) else {
        return vec![0];
    };
    let mut lines = Vec::new();
    for (number, line) in text::settings_lines(&text).filter(|(_, line)| keep(line)) {
        lines.resize(number - 1, "");
        lines.push(line);
    }
    lines.join("\n").into()
}

/// What else runs on a host is nobody's business. A process that could not be read stays, as that is a fact.
fn keep_only_daemons(recording: &mut Recording) {
    let Ok(proc) = recording.resolve(Path::new("/proc")) else { return };
    let children = recording.below(&proc).map(|(path, _)| path).filter(|path| path.parent() == Some(&proc));
    for folder in Vec::from_iter(children.cloned()) {
        let Some(pid) = folder.file_name().and_then(|name| name.to_str()?.parse::<u32>().ok()) else { continue };
        let keep = match recording.resolve(&folder.join("comm")).map(|comm| recording.0.get(&comm)) {
            Ok(Some(Entry::File(comm))) => {
                let comm = String::from_utf8_lossy(comm.trim_ascii_end());
                processes::daemon_named(&comm).is_some() || (pid == KTHREADD_PID && comm == "kthreadd")
            }
            Err(Errno::NOENT) => false,
            _ => true,
        };
        if !keep {
            recording.remove(&folder);
            continue;
        }
        rewrite(recording, &folder.join("cmdline"), |line| match fabric_config::config_argument(line) {
            Some(path) => [b"nv-fabricmanager\0-c\0", path.as_os_str().as_bytes(), b"\0"].concat(),
            None => b"nv-fabricmanager\0".into(),
        });
        // The other fields hold memory addresses, and counters that would spoil a diff.
        rewrite(recording, &folder.join("stat"), |stat| match processes::parse_stat(&String::from_utf8_lossy(stat)) {
            Some((state, start)) => format!("{pid} (-) {state}{} {start}\n", " 0".repeat(18)).into(),
            None => stat.to_vec(),
        });
    }
}

fn rewrite(recording: &mut Recording, path: &Path, change: impl FnOnce(&[u8]) -> Vec<u8>) {
    if let Some(Entry::File(bytes)) = recording.resolve(path).ok().and_then(|path| recording.0.get_mut(&path)) {
        *bytes = change(bytes);
    }
}

/// A vGPU's UUID often is, or leads to, its VM's.
fn replace_uuids(recording: Recording) -> Recording {
    let mut numbers: BTreeMap<OsString, usize> = BTreeMap::new();
    let mut replace = |path: &Path| -> PathBuf {
        let part = |part: &std::ffi::OsStr| {
            if !is_uuid(part.as_bytes()) {
                return part.to_owned();
            }
            let next = numbers.len() + 1;
            format!("00000000-0000-0000-0000-{:012x}", numbers.entry(part.to_owned()).or_insert(next)).into()
        };
        path.iter().map(part).collect()
    };
    // Outside sysfs, a UUID is part of a path that a flag or a command line names too.
    let in_sysfs = |(path, entry): (PathBuf, Entry)| match entry {
        _ if !path.starts_with("/sys") => (path, entry),
        Entry::Link(target) => (replace(&path), Entry::Link(replace(&target))),
        other => (replace(&path), other),
    };
    Recording(recording.0.into_iter().map(in_sysfs).collect())
}

fn is_uuid(name: &[u8]) -> bool {
    let groups = || name.split(|&byte| byte == b'-');
    groups().map(<[u8]>::len).eq([8, 4, 4, 4, 12]) && groups().flatten().all(u8::is_ascii_hexdigit)
}
