//! A source that notes all that it learns about another: each link on a path, each answer and each error.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::host::source::{Errno, Result, resolve, resolve_parent};
use crate::host::{Entry, FileKind, Recording, Source};

pub struct Recorder {
    source: Arc<dyn Source>,
    recording: Mutex<Recording>,
}

impl Recorder {
    pub fn new(source: Arc<dyn Source>) -> Self {
        Self { source, recording: Mutex::default() }
    }

    pub fn finish(self) -> Recording {
        self.recording.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    fn recording(&self) -> MutexGuard<'_, Recording> {
        self.recording.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn step(&self, path: &Path) -> Result<PathBuf> {
        let target = self.source.read_link(path);
        let entry = match &target {
            Ok(target) => Entry::Link(target.clone()),
            Err(Errno::INVAL) => Entry::Node,
            Err(errno) => Entry::Error(*errno),
        };
        let mut recording = self.recording();
        let known_better = matches!(recording.0.get(path), Some(Entry::Folder | Entry::File(_) | Entry::Unreadable(_)));
        if !(entry == Entry::Node && known_better) {
            recording.0.insert(path.to_owned(), entry);
        }
        target
    }
}

impl Source for Recorder {
    fn read(&self, path: &Path, kind: FileKind) -> Result<Vec<u8>> {
        let path = resolve(path, |step| self.step(step))?;
        let bytes = self.source.read(&path, kind);
        self.recording().0.insert(path, bytes.clone().map_or_else(Entry::Unreadable, Entry::File));
        bytes
    }

    fn read_link(&self, path: &Path) -> Result<PathBuf> {
        self.step(&resolve_parent(path, |step| self.step(step))?)
    }

    fn list(&self, path: &Path) -> Result<Vec<OsString>> {
        let path = resolve(path, |step| self.step(step))?;
        let names = self.source.list(&path);
        let mut recording = self.recording();
        for name in names.iter().flatten() {
            recording.0.entry(path.join(name)).or_insert(Entry::Name);
        }
        recording.0.insert(path, names.as_ref().map_or_else(|errno| Entry::Unreadable(*errno), |_| Entry::Folder));
        names
    }

    fn inode(&self, path: &Path) -> Result<u64> {
        self.source.inode(&resolve(path, |step| self.step(step))?)
    }
}
