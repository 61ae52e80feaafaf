//! Watches the Node's label, annotations and maintenance state.

use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{WatchEvent, WatchParams};
use tokio::sync::watch;
use tracing::{info, warn};

use super::{Backoff, NodeApi, REQUEST_TIME, describe, request};
use crate::monitor::ClusterNews;
use crate::policy::{Cluster, EXPECT_ANNOTATION, IGNORE_ANNOTATION, NodeSettings, WORKLOAD_LABEL};
use crate::text::Printable;
use crate::wake::Waker;

/// A watch is renewed this often, which is also how long a silently dead connection goes unnoticed.
const WATCH_SECONDS: u32 = 120;

impl NodeApi {
    pub async fn read(&self) -> Cluster {
        request(self.api.get(&self.name)).await.map_or_else(|why| Cluster::Unread(Some(why)), |node| settings(&node))
    }

    /// An outage keeps the last value that was read.
    pub fn watch(self, waker: Waker) -> watch::Receiver<ClusterNews> {
        let (sender, receiver) = watch::channel(ClusterNews { cluster: Cluster::Unread(None), reachable: None });
        let newsdesk = Newsdesk { sender, waker };
        tokio::spawn(async move {
            let mut backoff = Backoff::default();
            loop {
                match self.follow(&newsdesk).await {
                    Ok(()) => backoff = Backoff::default(),
                    Err(why) => newsdesk.failed(why),
                }
                backoff.pause().await;
            }
        });
        receiver
    }

    /// Reads the Node, then follows it until the server ends the watch.
    async fn follow(&self, newsdesk: &Newsdesk) -> Result<(), String> {
        let node = request(self.api.get(&self.name)).await?;
        newsdesk.read(&node, None);
        // A quiet Node's own version may be long compacted, and with none, or with bookmarks, Kubernetes 1.34
        // needs a recent etcd. From "0" the watch begins with the server's cached copy, which can be behind.
        let only_this = WatchParams::default().fields(&format!("metadata.name={}", self.name));
        let events = request(self.api.watch(&only_this.timeout(WATCH_SECONDS).disable_bookmarks(), "0")).await?;
        let version = |node: &Node| node.resource_version()?.parse::<u64>().ok();
        let follow = async {
            let mut events = pin!(events);
            while let Some(event) = events.try_next().await.map_err(describe)? {
                match event {
                    WatchEvent::Added(seen) | WatchEvent::Modified(seen) => {
                        newsdesk.read(if version(&seen) < version(&node) { &node } else { &seen }, Some(true));
                    }
                    WatchEvent::Deleted(_) => return Err("the Node was deleted".into()),
                    WatchEvent::Error(status) => return Err(status.message),
                    WatchEvent::Bookmark(_) => {}
                }
            }
            Ok(())
        };
        let longest = Duration::from_secs(WATCH_SECONDS.into()) + REQUEST_TIME;
        tokio::time::timeout(longest, follow).await.map_err(|_| "the watch went silent")?
    }
}

/// Passes on what changed, and only that: a Node's status is rewritten all the time.
struct Newsdesk {
    sender: watch::Sender<ClusterNews>,
    waker: Waker,
}

impl Newsdesk {
    /// `reachable` is `None` while the watch may yet be refused.
    fn read(&self, node: &Node, reachable: Option<bool>) {
        let before = self.sender.borrow().reachable;
        if reachable == Some(true) && before != reachable {
            info!("watching the Node");
        }
        self.tell(ClusterNews { cluster: settings(node), reachable: reachable.or(before).or(Some(true)) });
    }

    fn failed(&self, why: String) {
        let before = self.sender.borrow().clone();
        if before.reachable != Some(false) {
            warn!(why = %Printable(&why), "cannot watch the Node; retrying");
        }
        let cluster = if before.cluster.node().is_some() { before.cluster } else { Cluster::Unread(Some(why)) };
        self.tell(ClusterNews { cluster, reachable: Some(false) });
    }

    fn tell(&self, news: ClusterNews) {
        if self.sender.send_replace(news.clone()) != news {
            self.waker.wake();
        }
    }
}

fn settings(node: &Node) -> Cluster {
    let cordoned = node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true);
    let paused =
        node.labels().iter().any(|(key, value)| key.starts_with("nvidia.com/") && value.contains("paused-for-"));
    Cluster::Read(NodeSettings {
        workload: node.labels().get(WORKLOAD_LABEL).cloned(),
        expect_gpus: node.annotations().get(EXPECT_ANNOTATION).cloned(),
        ignore_gpus: node.annotations().get(IGNORE_ANNOTATION).cloned(),
        maintenance: cordoned || paused,
    })
}
