//! A row for each GPU, and its free capacity. A column that says nothing of this node is left out.

use std::fmt;

use anstyle::Style;

use crate::config::policy::Role;
use crate::report::api::{self, Gpu, Vgpus};
use crate::report::free_capacity::Room;
use crate::report::terminal::{BOLD, alternatives, colour, write_columns};
use crate::report::{first_few, headline};
use crate::text::{self, grouped, list};
use crate::verdict::Status;

/// A title, and a GPU's cell under it if it has one.
type Column = (&'static str, fn(&Gpu) -> Option<String>);

const COLUMNS: [Column; 10] = [
    ("ROLE", |gpu| Some(or_unknown(gpu.role.as_ref()))),
    ("DRIVER", |gpu| Some(gpu.driver.clone().unwrap_or_else(|| "none".into()))),
    ("VGPU MODE", |gpu| is_for_vgpus(gpu).then(|| or_unknown(gpu.host_vgpu_mode.as_ref()))),
    ("VFS", vfs),
    ("PARENTS", parents),
    ("VGPUS", |gpu| (is_for_vgpus(gpu) || gpu.vgpu_devices > Some(0)).then(|| or_unknown(gpu.vgpu_devices))),
    ("PCI", bus),
    ("IN USE", users),
    ("STOPPED VMS", |gpu| gpu.stopped_vms.as_deref().and_then(first_few)),
    ("MODEL", |gpu| Some(gpu.model.clone().unwrap_or_else(|| format!("10de:{}", gpu.device_id)))),
];

pub fn write(f: &mut fmt::Formatter<'_>, node: &api::Status) -> fmt::Result {
    let columns =
        Vec::from_iter(COLUMNS.into_iter().filter(|(_, cell)| node.gpus.iter().any(|gpu| cell(gpu).is_some())));
    let plain = |text: String| (Style::new(), text);
    let row = |gpu: &Gpu| {
        let status = text::variant(&gpu.status).unwrap_or(Status::Unknown);
        let word = if status == Status::NotApplicable { "ignored" } else { headline(status) };
        let cells = columns.iter().map(|(_, cell)| plain(cell(gpu).unwrap_or_else(|| "-".into())));
        (gpu.pci_address, Vec::from_iter([(colour(status), word.into())].into_iter().chain(cells)))
    };
    let unlisted = node.unlisted_gpus().into_iter().map(|(address, status)| {
        let word = if status == Status::Fail { "missing" } else { headline(status) };
        (address, vec![(colour(status), word.into())])
    });
    let mut rows = Vec::from_iter(node.gpus.iter().map(row).chain(unlisted));
    if rows.is_empty() {
        return Ok(());
    }
    rows.sort_by_key(|(address, _)| *address);
    let titles = ["GPU", "STATUS"].into_iter().chain(columns.iter().map(|(title, _)| *title));
    let mut lines = vec![Vec::from_iter(titles.map(|title| (BOLD, title.to_owned())))];
    lines.extend(rows.into_iter().map(|(address, cells)| [vec![plain(address.to_string())], cells].concat()));
    writeln!(f)?;
    write_columns(f, &lines)?;
    write_capacity(f, &node.gpus, lines.len() - 1)
}

fn is_for_vgpus(gpu: &Gpu) -> bool {
    gpu.role == Some(Role::VmVgpu.to_string())
}

fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "?".into(), |value| value.to_string())
}

fn vfs(gpu: &Gpu) -> Option<String> {
    match (gpu.vfs_enabled, gpu.vfs_expected) {
        (None | Some(0), Some(0)) => None,
        (None | Some(0), None) if !is_for_vgpus(gpu) => None,
        (enabled, Some(0)) => Some(or_unknown(enabled)),
        (enabled, expected) => Some(format!("{}/{}", or_unknown(enabled), or_unknown(expected.or(gpu.vfs_capacity)))),
    }
}

fn parents(gpu: &Gpu) -> Option<String> {
    is_for_vgpus(gpu).then(|| match gpu.vendor_vfio_vfs {
        Some(count @ 1..) => format!("{count} (vendor VFIO)"),
        _ => or_unknown(gpu.mdev_parents),
    })
}

fn bus(gpu: &Gpu) -> Option<String> {
    Some(match (gpu.probe.probe.as_deref()?, gpu.link_width) {
        ("responding", Some(width)) => format!("x{width}"),
        ("unverified", _) => "not verified".into(),
        (state, _) if gpu.probe.is_asleep() => {
            let since = gpu.probe.last_response.as_ref().map(|time| format!(" since {time}")).unwrap_or_default();
            format!("{}, not verified{since}", state.replace('_', " "))
        }
        (state, _) => state.replace('_', " "),
    })
}

fn users(gpu: &Gpu) -> Option<String> {
    match (&gpu.vms, gpu.in_use) {
        (Some(vms), _) if !vms.is_empty() => Some(list(vms)),
        (_, Some(in_use)) => Some(if in_use { "yes" } else { "no" }.into()),
        (_, None) => (gpu.vgpu_devices > Some(0) && gpu.in_use_unknown.is_some()).then(|| "?".into()),
    }
}

/// GPUs that are alike share a line.
/// The table's `rows` include missing GPUs.
fn write_capacity(f: &mut fmt::Formatter<'_>, gpus: &[Gpu], rows: usize) -> fmt::Result {
    let describe = |gpu: &Gpu| {
        let made = list(gpu.vgpus.iter().flatten().map(|Vgpus { vgpu_type, count }| format!("{count} × {vgpu_type}")));
        let room = match Room::of_gpu(gpu) {
            room if made.is_empty() => room?,
            None => Room { words: format!("has {made}"), choices: Vec::new() },
            Some(room) => Room { words: format!("has {made}; {}", room.words), ..room },
        };
        Some((room, gpu.pci_address))
    };
    let of_gpus = grouped(gpus.iter().filter_map(describe)).into_iter().map(|(room, addresses)| {
        (if rows > 1 && addresses.len() == rows { "each GPU".into() } else { list(addresses) }, room)
    });
    for (index, (which, room)) in of_gpus.chain(Room::of_node(gpus).map(|room| ("the node".into(), room))).enumerate() {
        let gap = if index == 0 { "\n" } else { "" };
        writeln!(f, "{gap}{}", alternatives(&format!("{which}: {}", room.words), &room.choices))?;
    }
    Ok(())
}
