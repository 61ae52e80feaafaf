//! Finds the host's own NVML library, which must match its kernel module.

use std::path::{Path, PathBuf};

use crate::host::{Files, Layout};

const FOLDERS: [&str; 13] = [
    "/",
    "/usr/lib64",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/lib64",
    "/lib/x86_64-linux-gnu",
    "/lib/aarch64-linux-gnu",
    "/usr/lib/x86_64-linux-gnu/nvidia/current",
    "/usr/lib",
    "/usr/local/lib",
    "/usr/local/glibc/usr/lib",
    "/home/kubernetes/bin/nvidia/lib64",
    "/run/opengl-driver/lib",
];

/// Its host path, without links: the loader would follow an absolute one into the wrong root.
pub fn find_library(files: Files<'_>, layout: &Layout) -> Option<PathBuf> {
    let places = FOLDERS.map(|folder| Path::new(folder).join("libnvidia-ml.so.1"));
    layout
        .roots()
        .into_iter()
        .find_map(|root| places.iter().find_map(|place| files.resolve_under(root, place).ok().flatten()))
}
