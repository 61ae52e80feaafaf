//! Blocks until a gate is open, and says why for as long as it is not.

use std::io::Write;
use std::time::Duration;

use hyper::StatusCode;

use crate::http::client::Client;
use crate::http::readyz::{FIX, NODE_NAME, SIMULATED, from_header_text};
use crate::monitor::Feed;
use crate::report::readyz::Question;
use crate::text::Printable;
use crate::verdict::Gate;

/// The exporter answers a held request the moment that the gate opens; a new cause shows after this long.
const HOLD: Duration = Duration::from_secs(2);
/// Between two requests, however fast they are refused.
const LEAST_SPACING: Duration = Duration::from_millis(250);

/// Prints each cause once, and keeps the last for the end.
#[derive(Default)]
pub struct Narrator {
    pub cause: Option<String>,
    fix: Option<String>,
}

impl Narrator {
    fn closed(&mut self, cause: String, fix: Option<String>) {
        if self.cause.as_ref() == Some(&cause) {
            return;
        }
        say(&format!("waiting: {cause}"));
        if let Some(fix) = fix.as_ref().filter(|_| fix != self.fix) {
            say(&format!("  fix: {fix}"));
        }
        (self.cause, self.fix) = (Some(cause), fix);
    }
}

/// Asks an exporter. The error is one that no retry can mend.
pub async fn remote(client: &Client, gate: Option<Gate>, narrator: &mut Narrator) -> Result<(), String> {
    let route = gate.map_or_else(|| "/readyz".into(), |gate| format!("/readyz/{gate}"));
    // Only a closed gate is worth holding a request for; after anything else, the news comes first.
    let mut hold = Duration::ZERO;
    loop {
        let pause = tokio::time::sleep(LEAST_SPACING);
        let query = if hold.is_zero() { String::new() } else { format!("?wait={}s", hold.as_secs()) };
        let answer = client.get(&format!("{route}{query}"), std::mem::take(&mut hold)).await;
        match answer.and_then(|answer| client.check_header(&answer).map(|()| answer)) {
            Err(cause) => narrator.closed(cause, None),
            Ok(answer) => {
                let (headers, body) = (answer.headers(), String::from_utf8_lossy(answer.body()));
                let from_exporter = headers.contains_key(NODE_NAME);
                match (answer.status(), failed_lines(&body)) {
                    // Some other web server's 200 must not open the gate.
                    (StatusCode::OK, _) if from_exporter || body.trim() == "ok" => {
                        opened(gate, headers.contains_key(SIMULATED));
                        return Ok(());
                    }
                    (StatusCode::NOT_FOUND, _) if from_exporter => {
                        return Err(format!("{}: {}", client.url, body.trim()));
                    }
                    (StatusCode::SERVICE_UNAVAILABLE, Some(cause)) => {
                        narrator.closed(cause, headers.get(FIX).map(from_header_text));
                        hold = HOLD;
                    }
                    (status, _) => {
                        narrator.closed(format!("{} answered {status}, not as the exporter does", client.url), None)
                    }
                }
            }
        }
        pause.await;
    }
}

/// Follows this process's own monitor.
pub async fn local(mut feed: Feed, gate: Option<Gate>, narrator: &mut Narrator) -> Result<(), String> {
    let question = Question { gate, exclude: Vec::new() };
    loop {
        let latest = feed.borrow_and_update().clone();
        let verdict = &latest.report.scan.verdict;
        match failed_lines(&question.verbose(verdict)) {
            // An exporter may open a gate and close it again; a command that has exited cannot.
            None if latest.report.scan.awaits_nvml => narrator.cause = Some("NVML has not answered yet".into()),
            None => {
                opened(gate, false);
                return Ok(());
            }
            Some(cause) if !latest.has_verdict => narrator.cause = Some(cause),
            Some(cause) => narrator.closed(cause, question.cause(verdict).map(|finding| finding.explain().hint())),
        }
        feed.changed().await.map_err(|_| "the monitor has stopped")?;
    }
}

/// The closed gates of a verbose answer, on one line.
fn failed_lines(answer: &str) -> Option<String> {
    let mut lines: Vec<&str> = answer.lines().filter_map(|line| line.strip_prefix("[-]")).collect();
    lines.dedup_by_key(|line| line.split_once(": ").map(|(_, cause)| cause));
    (!lines.is_empty()).then(|| lines.join("; "))
}

fn opened(gate: Option<Gate>, simulated: bool) {
    let what = gate.map_or_else(|| "the node is ready".into(), |gate| format!("gate {gate} is open"));
    say(&format!("ok: {what}{}", if simulated { " (simulated host)" } else { "" }));
}

fn say(line: &str) {
    // Nobody listening is no reason to stop waiting.
    let _ = writeln!(std::io::stdout(), "{}", Printable(line));
}
