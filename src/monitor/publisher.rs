//! The one place that publishes a verdict, a stale one too.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use tokio::sync::watch;
use tracing::debug;

use super::history::Historian;
use crate::host::Progress;
use crate::metrics;
use crate::report::{Report, Run, Scan, json, page};
use crate::verdict::Staleness;

pub type Feed = watch::Receiver<Arc<Published>>;

/// A report and its views. Each is encoded at most once, and not at all if nobody asks.
pub struct Published {
    pub report: Report,
    /// False until the first scan has finished or become overdue.
    pub has_verdict: bool,
    metrics: OnceLock<Bytes>,
    json: OnceLock<Bytes>,
    page: OnceLock<Bytes>,
}

impl Published {
    fn new(report: Report, has_verdict: bool) -> Arc<Self> {
        Arc::new(Self { report, has_verdict, metrics: OnceLock::new(), json: OnceLock::new(), page: OnceLock::new() })
    }

    pub fn metrics(&self) -> Bytes {
        self.metrics.get_or_init(|| metrics::encode(&self.report).into()).clone()
    }

    pub fn json(&self) -> Bytes {
        self.json.get_or_init(|| json::encode(&self.report).into()).clone()
    }

    pub fn page(&self) -> Bytes {
        self.page.get_or_init(|| page::encode(&self.report).into()).clone()
    }
}

/// Shared by the scanning thread and the watchdog. Its lock is never held over a read of the host.
pub struct Publisher {
    state: Mutex<State>,
    sender: watch::Sender<Arc<Published>>,
    interval: Duration,
}

struct State {
    run: Run,
    historian: Historian,
    /// `None` while the verdict is stale.
    fresh_until: Option<Instant>,
}

impl Publisher {
    pub fn new(node: String, simulated: bool, interval: Duration) -> (Self, Feed) {
        let historian = Historian::default();
        let history = historian.history.clone();
        let run = Run { started: SystemTime::now(), interval, last_scan: None, config_error: None, history };
        let report = Report { node, simulated, scan: Scan::stale(Staleness::NotYet), run: Some(run.clone()) };
        let (sender, feed) = watch::channel(Published::new(report, false));
        let state = State { run, historian, fresh_until: Some(Instant::now() + shelf_life(interval)) };
        (Self { state: Mutex::new(state), sender, interval }, feed)
    }

    /// A scan is as old as its first read, so one that was stuck is dropped when it comes back.
    pub fn scanned(&self, scan: Scan, started: Instant, config_error: Option<String>) {
        debug!(took = ?started.elapsed(), "scanned");
        let fresh_until = started + shelf_life(self.interval);
        if Instant::now() < fresh_until {
            let mut state = self.lock();
            state.fresh_until = Some(fresh_until);
            state.run.last_scan = Some((SystemTime::now(), started.elapsed()));
            state.run.config_error = config_error;
            self.publish(&mut state, scan);
        }
    }

    pub fn panicked(&self) {
        self.publish_stale(&mut self.lock(), Staleness::Panicked);
    }

    /// Publishes a stale verdict whenever the last one outlives three intervals. Never returns.
    pub async fn watchdog(&self, progress: Progress) {
        loop {
            let next = {
                let mut state = self.lock();
                if state.fresh_until.is_some_and(|until| until <= Instant::now()) {
                    let overdue = Staleness::Overdue { limit: shelf_life(self.interval), reading: progress.reading() };
                    self.publish_stale(&mut state, overdue);
                }
                state.fresh_until
            };
            match next {
                Some(until) => tokio::time::sleep_until(until.into()).await,
                None => _ = self.sender.subscribe().wait_for(|now| !now.report.scan.verdict.is_stale()).await,
            }
        }
    }

    fn publish_stale(&self, state: &mut State, why: Staleness) {
        let last = Arc::clone(&self.sender.borrow());
        let Scan { maintenance, boot_time, .. } = last.report.scan;
        state.fresh_until = None;
        self.publish(state, Scan { maintenance, boot_time, ..Scan::stale(why) });
    }

    fn publish(&self, state: &mut State, scan: Scan) {
        let last = Arc::clone(&self.sender.borrow());
        let before = last.has_verdict.then_some(&last.report.scan.verdict);
        state.historian.note(before, &scan.verdict, SystemTime::now());
        let run = Run { history: state.historian.history.clone(), ..state.run.clone() };
        let report = Report { node: last.report.node.clone(), simulated: last.report.simulated, scan, run: Some(run) };
        self.sender.send_replace(Published::new(report, true));
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn shelf_life(interval: Duration) -> Duration {
    interval * 3
}
