//! What a Kubernetes Node declares about itself.

use serde::{Deserialize, Serialize};

use super::Role;
use crate::facts::PciAddress;
use crate::text::{quoted, unquote};

pub const WORKLOAD_LABEL: &str = "nvidia.com/gpu.workload.config";
pub const EXPECT_ANNOTATION: &str = "gpu-readiness/expect-gpus";
pub const IGNORE_ANNOTATION: &str = "gpu-readiness/ignore-gpus";

/// Snapshots store this as JSON, so the names in it are part of that format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cluster {
    #[default]
    Unused,
    /// With the reason why, once an attempt has failed.
    Unread(Option<String>),
    Read(NodeSettings),
}

impl Cluster {
    pub fn node(&self) -> Option<&NodeSettings> {
        match self {
            Self::Read(node) => Some(node),
            Self::Unused | Self::Unread(_) => None,
        }
    }
}

/// The values as they were typed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeSettings {
    pub workload: Option<String>,
    pub expect_gpus: Option<String>,
    pub ignore_gpus: Option<String>,
    pub maintenance: bool,
}

impl NodeSettings {
    pub fn workload(&self) -> Result<Option<Role>, String> {
        present(&self.workload).map(Role::parse_workload).transpose()
    }

    pub fn expect_gpus(&self) -> Result<Option<u16>, String> {
        let parse = |typed: &str| typed.parse().map_err(|_| format!("{} is not a count", quoted(typed)));
        present(&self.expect_gpus).map(parse).transpose()
    }

    pub fn ignore_gpus(&self) -> Result<Vec<PciAddress>, String> {
        let words = present(&self.ignore_gpus).unwrap_or_default().split(|c: char| c == ',' || c.is_whitespace());
        words.filter(|word| !word.is_empty()).map(str::parse).collect()
    }
}

fn present(value: &Option<String>) -> Option<&str> {
    value.as_deref().map(unquote).filter(|value| !value.is_empty())
}
