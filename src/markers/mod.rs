//! Keeps GPU Operator's marker files true to an exporter's verdict.

mod folder;

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use serde::Deserialize;
use tracing::{info, warn};

use crate::http::client::Client;
use crate::policy::Role;
use crate::text::{self, Printable};
use crate::verdict::{Gate, Status, WorkloadSource};
pub use folder::Folder;
use folder::{GATES, WorkloadType};

const EVERY: Duration = Duration::from_secs(1);
/// Outlasts a restart of the exporter.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// The part of `/api/v1/status` that matters here. Its words stay text, since a newer exporter may know more.
#[derive(Deserialize)]
struct Answer {
    node: String,
    #[serde(default)]
    simulated: bool,
    workload: Option<String>,
    workload_source: Option<String>,
    gates: BTreeMap<String, String>,
}

impl Answer {
    fn gate(&self, gate: Gate) -> Status {
        let status = self.gates.get(&gate.to_string()).and_then(|status| text::variant(status).ok());
        status.unwrap_or(Status::Unknown)
    }

    fn ready_gates(&self) -> Vec<Gate> {
        let fabric_open = self.gate(Gate::FabricManager).is_open();
        GATES.into_iter().filter(|&gate| fabric_open && self.gate(gate) == Status::Pass).collect()
    }

    fn workload_type(&self) -> WorkloadType {
        let role = self.workload.as_deref().and_then(|role| text::variant(role).ok());
        match (role, self.workload_source.as_deref().and_then(|source| text::variant(source).ok())) {
            (_, None) => WorkloadType::Unknown,
            // Writing it back would make a guess, or an old value, pass for a declaration for ever.
            (_, Some(WorkloadSource::File)) => WorkloadType::NotOurs,
            (_, Some(WorkloadSource::Inferred)) => WorkloadType::Undeclared,
            // The operator's plugins skip their wait on any value but these.
            (Some(role @ (Role::Container | Role::VmPassthrough | Role::VmVgpu)), _) => WorkloadType::Declared(role),
            _ => WorkloadType::Undeclared,
        }
    }
}

pub struct Keeper {
    pub client: Client,
    pub folder: Folder,
    pub refuse_simulated: bool,
}

impl Keeper {
    /// Follows the exporter until `stop` ends, then withdraws the markers.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> io::Result<()> {
        tokio::select! {
            () = self.follow() => {}
            () = stop => {}
        }
        self.folder.withdraw()
    }

    async fn follow(&mut self) {
        let mut last_heard = Instant::now();
        let mut last_trouble = None;
        loop {
            let pause = tokio::time::sleep(EVERY);
            let answer = self.ask().await;
            let written = match &answer {
                Ok(answer) => {
                    last_heard = Instant::now();
                    self.folder.update(answer.workload_type(), &answer.ready_gates())
                }
                Err(_) if last_heard.elapsed() >= LONGEST_SILENCE => self.folder.withdraw(),
                Err(_) => Ok(()),
            };
            let trouble = written.err().map(|error| error.to_string()).or(answer.err());
            match &trouble {
                _ if trouble == last_trouble => {}
                Some(why) => warn!(why = %Printable(why), "cannot keep the markers current"),
                None => info!("the markers are current again"),
            }
            last_trouble = trouble;
            pause.await;
        }
    }

    async fn ask(&self) -> Result<Answer, String> {
        let url = &self.client.url;
        let response = self.client.get("/api/v1/status", Duration::ZERO).await?;
        let answer: Option<Answer> =
            serde_json::from_slice(response.body()).ok().filter(|_| response.status().is_success());
        let answer = answer.ok_or_else(|| format!("{url} answered {}, with no verdict", response.status()))?;
        self.client.check_name(&answer.node)?;
        if answer.simulated && self.refuse_simulated {
            return Err(format!("{url} serves a simulated host"));
        }
        Ok(answer)
    }
}
