//! Runs NVML's child beside the scans, one at a time.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use tracing::{debug, warn};

use crate::facts::NvmlAnswer;
use crate::host::nvml::{self, Session};
use crate::host::{Files, Layout, Roots};
use crate::text::Printable;
use crate::verdict::{NvmlMemory, NvmlQuestion};
use crate::wake::Waker;

/// Where answers come from.
#[derive(Clone, Debug)]
pub enum Nvml {
    Off,
    Library {
        roots: Roots,
        timeout: Option<Duration>,
    },
    /// `None` if the snapshot was taken with flags that did not allow asking.
    Recorded(Option<NvmlAnswer>),
}

pub struct Prober {
    nvml: Nvml,
    /// Told of an answer, and again when the child is gone.
    pub waker: Option<Waker>,
    running: Option<Running>,
    next_attempt: Option<Instant>,
    last_answer: Option<NvmlAnswer>,
}

/// A child that has not been reaped. One that hangs beyond SIGKILL stays here, so no second one starts.
struct Running {
    question: NvmlQuestion,
    cancelled: Arc<AtomicBool>,
    /// Carries one answer, and closes when the child is gone.
    channel: Receiver<NvmlAnswer>,
    answered: bool,
    received: Option<NvmlAnswer>,
}

impl Prober {
    pub fn new(nvml: Nvml) -> Self {
        Self { nvml, waker: None, running: None, next_attempt: None, last_answer: None }
    }

    pub fn is_asking(&self) -> bool {
        self.running.as_ref().is_some_and(|running| !running.answered)
    }

    /// Blocks until a child that is at work answers or runs out of time. False if there is none.
    pub fn await_answer(&mut self) -> bool {
        let Some(running) = self.running.as_mut().filter(|running| !running.answered) else {
            return false;
        };
        running.received = running.channel.recv().ok();
        running.answered = true;
        true
    }

    /// Takes in an answer that has come since the last scan.
    pub fn collect(&mut self, memory: &mut NvmlMemory) {
        let Some(mut running) = self.running.take() else { return };
        if let Some(answer) = running.received.take().or_else(|| running.channel.try_recv().ok()) {
            running.answered = true;
            if !running.cancelled.load(Ordering::Relaxed) {
                self.record(&running.question, answer, memory);
            }
        }
        match running.channel.try_recv() {
            Ok(answer) => running.received = Some(answer),
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return,
        }
        self.running = Some(running);
    }

    /// Asks `question` if it is due, and ends a session that the host has moved on from.
    pub fn pursue(
        &mut self,
        question: Option<NvmlQuestion>,
        memory: &mut NvmlMemory,
        files: Files<'_>,
        layout: &Layout,
    ) {
        self.next_attempt = None;
        if let Some(running) = &self.running {
            running.cancelled.fetch_or(question.as_ref() != Some(&running.question), Ordering::Relaxed);
            return;
        }
        let Some(question) = question else { return };
        let now = Instant::now();
        if memory.due(&question, now).is_some_and(|due| due <= now) {
            let answer = match &self.nvml {
                Nvml::Off => return,
                Nvml::Recorded(Some(answer)) => answer.clone(),
                Nvml::Recorded(None) => {
                    return warn!(
                        "on the host NVML would be asked, but the snapshot has no answer; take it with these flags"
                    );
                }
                Nvml::Library { roots, timeout } => match nvml::find_library(files, layout) {
                    None => NvmlAnswer::NoLibrary,
                    Some(library) => match self.start(question.clone(), roots.locate(&library), *timeout) {
                        Ok(running) => return self.running = Some(running),
                        Err(error) => cannot_start(&error),
                    },
                },
            };
            self.record(&question, answer, memory);
        }
        self.next_attempt = memory.due(&question, now).filter(|&due| due > now);
    }

    pub fn next_attempt(&self) -> Option<Instant> {
        self.next_attempt
    }

    pub fn last_answer(&self) -> Option<&NvmlAnswer> {
        self.last_answer.as_ref()
    }

    fn start(&self, question: NvmlQuestion, library: PathBuf, timeout: Option<Duration>) -> std::io::Result<Running> {
        let (sender, channel) = mpsc::channel();
        let cancelled = Arc::new(AtomicBool::new(false));
        let (gpus, cancel, waker) = (question.gpus.clone(), Arc::clone(&cancelled), self.waker.clone());
        let timeout = timeout.unwrap_or_else(|| nvml::default_timeout(gpus.len()));
        std::thread::Builder::new().name("nvml".into()).spawn(move || {
            let mut session = Session::start(&library, &gpus, timeout);
            let answer = session.as_mut().map_or_else(|error| cannot_start(error), |it| it.answer(&cancel));
            let _ = sender.send(answer);
            waker.iter().for_each(Waker::wake);
            drop((session, sender));
            waker.iter().for_each(Waker::wake);
        })?;
        Ok(Running { question, cancelled, channel, answered: false, received: None })
    }

    fn record(&mut self, question: &NvmlQuestion, answer: NvmlAnswer, memory: &mut NvmlMemory) {
        memory.record(question, &answer, Instant::now());
        match answer.failure() {
            Some(why) if self.last_answer.as_ref() != Some(&answer) => {
                warn!(why = %Printable(why), "NVML gave no answer; judging without it (--nvml off stops asking)");
            }
            _ => debug!(?answer, "asked NVML"),
        }
        self.last_answer = Some(answer);
    }
}

fn cannot_start(error: &std::io::Error) -> NvmlAnswer {
    NvmlAnswer::Failed(format!("cannot start the child process: {error}"))
}
