//! Wakes a scan when something may have changed. An event says no more than that: the scan is the truth,
//! and the periodic one covers for a source that is silent or broken.

mod alarm;
mod files;
mod mounts;
pub mod uevents;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use tracing::warn;

use crate::host::Roots;
use crate::report::SourceName;
use crate::text::Printable;
pub use alarm::{Alarm, Waker};
use files::{FileWatch, Targets};
use mounts::Landmarks;

pub struct Watches {
    waker: Waker,
    /// `None` for a simulated host, of which only the config file is real.
    roots: Option<Roots>,
    /// A thread ends only when its source fails.
    listeners: BTreeMap<SourceName, Option<JoinHandle<()>>>,
    landmarks: Landmarks,
    files: Option<FileWatch>,
    files_failing: bool,
}

impl Watches {
    pub fn start(waker: Waker, roots: Option<Roots>) -> Self {
        let landmarks = Landmarks::default();
        let mut listeners = BTreeMap::new();
        if roots.is_some() {
            let (for_uevents, for_mounts, landmarks) = (waker.clone(), waker.clone(), landmarks.clone());
            listeners.extend([
                listen(SourceName::Uevents, uevents::open(), move |socket| uevents::listen(socket, &for_uevents)),
                listen(SourceName::Mounts, mounts::open(), move |table| mounts::listen(table, &landmarks, &for_mounts)),
            ]);
        }
        Self { waker, roots, listeners, landmarks, files: None, files_failing: false }
    }

    /// Moves the watches to the host files that a scan has just read, and to the config file.
    pub fn follow(&mut self, documents: &[PathBuf], driver_root: &Path, config: Option<&Path>) {
        let own_root = Roots { rootfs: "/".into(), sysfs: None, procfs: None };
        let mut steps: BTreeSet<PathBuf> = config.iter().flat_map(|file| files::steps(&own_root, file)).collect();
        let mut mount_points = Vec::new();
        if let Some(roots) = &self.roots {
            steps.extend(documents.iter().flat_map(|file| files::steps(roots, file)));
            mount_points.extend(files::steps(roots, driver_root));
            mount_points.extend(["/", "/sys", "/proc"].map(|path| roots.locate(Path::new(path))));
        }

        let targets = Targets::of(&steps);
        let mut moved = self.landmarks.set(steps.into_iter().chain(mount_points));
        if !self.files.as_ref().is_some_and(|watch| watch.covers(&targets)) {
            self.files = None;
            let started = FileWatch::start(targets, self.waker.clone());
            let problem = started.as_ref().map_or_else(Some, |watch| watch.gap.as_ref());
            if let Some(problem) = problem.filter(|_| !self.files_failing) {
                log_failure(SourceName::Files, problem);
            }
            self.files_failing = problem.is_some();
            self.files = started.ok();
            moved |= self.files.is_some();
        }
        // What changed between the scan and the new watches sent no event.
        if moved {
            self.waker.wake();
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = (SourceName, bool)> {
        let alive = |thread: &Option<JoinHandle<()>>| thread.as_ref().is_some_and(|thread| !thread.is_finished());
        let listeners = self.listeners.iter().map(move |(&source, thread)| (source, alive(thread)));
        listeners.chain([(SourceName::Files, !self.files_failing)])
    }
}

fn listen<T: Send + 'static>(
    source: SourceName,
    opened: io::Result<T>,
    run: impl FnOnce(&T) -> io::Result<Infallible> + Send + 'static,
) -> (SourceName, Option<JoinHandle<()>>) {
    let thread = opened.and_then(|opened| {
        thread::Builder::new().name(source.to_string()).spawn(move || {
            let Err(error) = run(&opened);
            log_failure(source, error);
        })
    });
    (source, thread.inspect_err(|error| log_failure(source, error)).ok())
}

fn log_failure(source: SourceName, error: impl Display) {
    warn!(%source, error = %Printable(error), "a wake source does not work; changes are seen at the next periodic scan");
}
