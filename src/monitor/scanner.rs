//! One scan: read, remember, judge.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::prober::{Nvml, Prober};
use super::sources;
use crate::facts::NvmlAnswer;
use crate::host::{Files, Layout, Progress, Reader, Source, processes};
use crate::policy::Policy;
use crate::report::Scan;
use crate::verdict::{self, Memory, Staleness};

/// Gives the host as it is now.
pub type OpenHost = Box<dyn FnMut() -> Arc<dyn Source> + Send>;

pub struct Scanner {
    open: OpenHost,
    pub reader: Reader,
    pub prober: Prober,
    pub progress: Progress,
    memory: Memory,
    boot_time: Option<u64>,
}

impl Scanner {
    pub fn new(open: OpenHost, layout: Layout, nvml: Nvml) -> Self {
        Self {
            open,
            reader: Reader::new(layout),
            prober: Prober::new(nvml),
            progress: Progress::default(),
            memory: Memory::default(),
            boot_time: None,
        }
    }

    /// Blocks for as long as a read of the host does, but never for NVML.
    pub fn scan(&mut self, policy: &Policy) -> Scan {
        let source = (self.open)();
        let files = Files { source: &*source, progress: &self.progress };
        let facts = self.reader.read(files, |facts| verdict::wants_vgpu_daemon(facts, policy));
        self.boot_time = self.boot_time.or_else(|| processes::boot_time(files));

        self.memory.observe(&facts, Instant::now());
        self.prober.collect(&mut self.memory.nvml);
        let question = verdict::nvml_question(&facts, policy, &self.memory);
        self.prober.pursue(question, &mut self.memory.nvml, files, &self.reader.layout);

        let verdict = verdict::judge(&facts, policy, &self.memory);
        Scan {
            sources: sources::of_host(&facts, &verdict, &policy.cluster, self.memory.nvml.succeeded()),
            awaits_nvml: self.prober.is_asking(),
            verdict,
            facts: Some(facts),
            expected_gpus: policy.expect_gpus(),
            maintenance: policy.cluster.node().map(|node| node.maintenance),
            boot_time: self.boot_time,
        }
    }

    /// When a scan is due for a reason of the scanner's own.
    pub fn next_look(&self) -> Option<Instant> {
        self.memory.next_look().into_iter().chain(self.prober.next_attempt()).min()
    }

    /// One verdict, and the answer from NVML that it includes. `timeout` is for each reading of the host.
    pub fn judge_once(self, policy: &Policy, timeout: Duration) -> (Scan, Option<NvmlAnswer>) {
        let scan = |mut scanner: Self| {
            let (policy, progress) = (policy.clone(), scanner.progress.clone());
            within(timeout, &progress, move || (scanner.scan(&policy), scanner))
        };
        let result =
            scan(self).and_then(
                |(first, mut scanner)| {
                    if scanner.prober.await_answer() { scan(scanner) } else { Ok((first, scanner)) }
                },
            );
        match result {
            Ok((scan, scanner)) => (scan, scanner.prober.last_answer().cloned()),
            Err(why) => (Scan::stale(why), None),
        }
    }
}

/// Does `work` on a thread that is left behind if it takes too long: a stuck read cannot be cancelled.
pub fn within<T: Send + 'static>(
    timeout: Duration,
    progress: &Progress,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Staleness> {
    let (sender, result) = mpsc::channel();
    // A thread that cannot start drops the sender, as one that panics does.
    let _ = std::thread::Builder::new().name("scan".into()).spawn(move || _ = sender.send(work()));
    result.recv_timeout(timeout).map_err(|error| match error {
        RecvTimeoutError::Timeout => Staleness::Overdue { limit: timeout, reading: progress.reading() },
        RecvTimeoutError::Disconnected => Staleness::Panicked,
    })
}
