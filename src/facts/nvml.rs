//! What NVML said. Snapshots store these as JSON, so their names are part of that format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{PciAddress, VgpuMode};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NvmlAnswer {
    Gpus(BTreeMap<PciAddress, NvmlGpu>),
    VersionMismatch,
    NoLibrary,
    /// The library was unusable, hung or crashed, which says nothing about the GPUs.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NvmlGpu {
    /// Only a vGPU host driver reports a mode.
    Present(Option<VgpuMode>),
    Lost,
    Failed(String),
}

impl NvmlAnswer {
    /// Why this is no full answer, if it is not.
    pub fn failure(&self) -> Option<String> {
        match self {
            Self::VersionMismatch => None,
            Self::NoLibrary => Some("no libnvidia-ml.so.1 under the driver root or the host root".into()),
            Self::Failed(why) => Some(why.clone()),
            Self::Gpus(gpus) => gpus.iter().find_map(|(address, gpu)| match gpu {
                NvmlGpu::Failed(why) => Some(format!("{address}: {why}")),
                NvmlGpu::Present(_) | NvmlGpu::Lost => None,
            }),
        }
    }
}
