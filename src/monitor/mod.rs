//! Decides when to scan. All reads of the host happen on one thread, so a stuck one blocks no request
//! and no second thread piles up behind it.

mod config_file;
mod history;
mod prober;
mod publisher;
mod scanner;
mod sources;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::host::Roots;
use crate::policy::{Cluster, Policy};
use crate::report::{Scan, SourceName};
use crate::wake::{Alarm, Watches};
pub use config_file::ConfigFile;
pub use history::TRANSITION_LOG;
pub use prober::Nvml;
use publisher::Publisher;
pub use publisher::{Feed, Published};
pub use scanner::{OpenHost, Scanner, within};

/// The Node as last read, and whether the API server answers now.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterNews {
    pub cluster: Cluster,
    pub reachable: Option<bool>,
}

pub struct Monitor {
    pub scanner: Scanner,
    pub policy: Policy,
    pub config: Option<ConfigFile>,
    pub cluster: Option<watch::Receiver<ClusterNews>>,
    /// `None` for a simulated host.
    pub roots: Option<Roots>,
    pub node: String,
    pub interval: Duration,
}

impl Monitor {
    /// Scans until the process ends. Needs a tokio runtime.
    pub fn start(mut self, alarm: Alarm) -> std::io::Result<Feed> {
        let (publisher, feed) = Publisher::new(self.node.clone(), self.roots.is_none(), self.interval);
        let (publisher, progress) = (Arc::new(publisher), self.scanner.progress.clone());
        let for_watchdog = Arc::clone(&publisher);
        tokio::spawn(async move { for_watchdog.watchdog(progress).await });
        self.scanner.prober.waker = Some(alarm.waker());
        std::thread::Builder::new().name("scan".into()).spawn(move || self.run(alarm, &publisher))?;
        Ok(feed)
    }

    fn run(mut self, mut alarm: Alarm, publisher: &Publisher) {
        let mut watches = Watches::start(alarm.waker(), self.roots.clone());
        loop {
            let started = Instant::now();
            let mut next = started + self.interval;
            match catch_unwind(AssertUnwindSafe(|| self.scan(&mut watches))) {
                Ok(scan) => {
                    publisher.scanned(scan, started, self.config.as_ref().and_then(|config| config.error.clone()));
                    let looks = [self.scanner.next_look(), self.config.as_ref().and_then(ConfigFile::next_look)];
                    next = looks.into_iter().flatten().fold(next, Instant::min);
                }
                Err(_) => publisher.panicked(),
            }
            alarm.sleep_until(next);
        }
    }

    fn scan(&mut self, watches: &mut Watches) -> Scan {
        let progress = self.scanner.progress.clone();
        if let Some(config) = &mut self.config {
            progress.during(&config.path.clone(), || config.reload());
            self.policy.config.clone_from(&config.settings);
        }
        let news = self.cluster.as_ref().map(|news| news.borrow().clone());
        if let Some(news) = &news {
            self.policy.cluster.clone_from(&news.cluster);
        }

        let mut scan = self.scanner.scan(&self.policy);

        let reader = &self.scanner.reader;
        let config = self.config.as_ref().map(|config| config.path.as_path());
        watches.follow(reader.documents(), &reader.layout.driver_root, config);
        scan.sources.extend(watches.sources());
        scan.sources.extend(news.and_then(|news| Some((SourceName::Kubernetes, news.reachable?))));
        scan
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;
    use crate::host::Layout;
    use crate::simulation::{Host, T4};
    use crate::verdict::{Reason, Staleness};

    #[tokio::test]
    async fn a_panic_closes_the_gates_at_once_and_the_next_good_scan_opens_them() {
        let mut host = Host::new();
        host.gpu("0000:41:00.0", T4, Some("vfio-pci"));
        let (files, broken) = (Arc::new(host.into_recording()), Arc::new(AtomicBool::new(false)));
        let seen = Arc::clone(&broken);
        let open: OpenHost = Box::new(move || {
            assert!(!seen.load(Ordering::SeqCst), "a bug in a scan");
            files.clone()
        });
        let alarm = Alarm::new();
        let waker = alarm.waker();
        let monitor = Monitor {
            scanner: Scanner::new(open, Layout::default(), Nvml::Off),
            policy: Policy::default(),
            config: None,
            cluster: None,
            roots: None,
            node: "node".into(),
            interval: Duration::from_secs(3600),
        };
        let mut feed = monitor.start(alarm).unwrap();

        for breaks in [false, true, false] {
            broken.store(breaks, Ordering::SeqCst);
            waker.wake();
            let reached = feed.wait_for(|now| now.report.scan.verdict.ready() != breaks);
            let now = tokio::time::timeout(Duration::from_secs(30), reached).await.unwrap().unwrap();
            let reason = now.report.scan.verdict.findings.first().map(|finding| finding.reason.clone());
            assert_eq!(reason, breaks.then_some(Reason::ScanStale(Staleness::Panicked)));
        }
    }
}
