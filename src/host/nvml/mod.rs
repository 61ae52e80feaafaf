//! Asks NVML in a short-lived child process.
//!
//! A session pins the module and makes unbinding fail, and a call can hang beyond SIGKILL or crash, so
//! the library is never loaded into the exporter itself.

pub mod child;
mod library;

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::process::{Pid, Signal, kill_process};

use crate::facts::{NvmlAnswer, PciAddress};
pub use library::find_library;

/// How long a child gets to leave after SIGTERM. SIGKILL in mid-call is reported to have frozen a GPU.
const GRACE: Duration = Duration::from_secs(1);

/// Without persistence mode, the driver takes up to 3 s to start each GPU.
pub fn default_timeout(gpus: usize) -> Duration {
    Duration::from_secs(2 + 3 * gpus as u64)
}

/// A running child. Dropping it waits until the process is gone, however long that takes.
pub struct Session {
    child: Child,
    timeout: Duration,
}

impl Session {
    /// `library` is a path of this process, not of the host.
    pub fn start(library: &Path, gpus: &[PciAddress], timeout: Duration) -> std::io::Result<Self> {
        // Unlike the binary's own path, this one outlasts a package upgrade.
        let child = Command::new("/proc/self/exe")
            .arg0(env!("CARGO_PKG_NAME"))
            .arg(child::COMMAND)
            .arg((timeout + 2 * GRACE).as_millis().to_string())
            .arg(library)
            .args(gpus.iter().map(PciAddress::to_string))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { child, timeout })
    }

    /// Waits for the answer, and ends the child if its time passes or `cancelled` is set first.
    pub fn answer(&mut self, cancelled: &AtomicBool) -> NvmlAnswer {
        let mut output = Vec::new();
        let status = self.wait(self.timeout, cancelled, &mut output);
        if status.is_none() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
            if self.wait(GRACE, &AtomicBool::new(false), &mut output).is_none() {
                let _ = self.child.kill();
            }
        }
        // The library may print too, so the answer is a line among others. It stands even if the child then hung.
        let answer = output.rsplit(|&byte| byte == b'\n').find_map(|line| serde_json::from_slice(line).ok());
        answer.unwrap_or_else(|| {
            NvmlAnswer::Failed(match status {
                Some(status) => format!("the child process gave no answer ({status})"),
                None => format!("no answer in {}", humantime::format_duration(self.timeout)),
            })
        })
    }

    fn wait(&mut self, timeout: Duration, cancelled: &AtomicBool, output: &mut Vec<u8>) -> Option<ExitStatus> {
        const MOST_OUTPUT: usize = 1 << 20;
        let started = Instant::now();
        loop {
            let status = self.child.try_wait().ok().flatten();
            if let Some(pipe) = &mut self.child.stdout
                && rustix::fs::fcntl_setfl(&*pipe, OFlags::NONBLOCK).is_ok()
            {
                // An empty pipe is an error here, and what came before it is kept.
                let _ = pipe.take((MOST_OUTPUT - output.len()) as u64).read_to_end(output);
            }
            if status.is_some() || started.elapsed() > timeout || cancelled.load(Ordering::Relaxed) {
                return status;
            }
            sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
