//! Declared intent: what the host is meant to be. Never reads the host.

pub mod config;
mod node;
mod yaml;

use strum::{Display, VariantArray};

use crate::facts::{DeviceId, PciAddress};
use crate::text;
use crate::verdict::Check;
#[cfg(feature = "kubernetes")]
pub use node::NodeSettings;
pub use node::{Cluster, EXPECT_ANNOTATION, IGNORE_ANNOTATION, WORKLOAD_LABEL};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    Container,
    VmPassthrough,
    VmPassthroughOnDemand,
    VmVgpu,
    Ignore,
}

impl Role {
    /// The roles that a whole node can have.
    pub const WORKLOADS: [Self; 4] = [Self::Container, Self::VmPassthrough, Self::VmPassthroughOnDemand, Self::VmVgpu];

    pub fn parse_workload(typed: &str) -> Result<Self, String> {
        text::choose(typed, &Self::WORKLOADS)
    }

    pub fn is_passthrough(self) -> bool {
        matches!(self, Self::VmPassthrough | Self::VmPassthroughOnDemand)
    }

    pub fn needs_nvidia(self) -> bool {
        matches!(self, Self::Container | Self::VmVgpu)
    }
}

/// Who drives the NVSwitches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum FabricModel {
    Auto,
    None,
    Vgpu,
    SharedNvswitch,
    FullPassthrough,
    BareMetal,
}

/// What the flags, or the config file, say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub workload: Option<Role>,
    pub expect_gpus: Option<u16>,
    pub fabric_mode: Option<FabricModel>,
    pub require_vgpu_devices: Option<bool>,
    pub skip_checks: Vec<Check>,
    pub gpus: Vec<Rule>,
}

/// Applies to the GPUs that match all that it names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    pub pci_address: Option<PciAddress>,
    pub device_id: Option<DeviceId>,
    pub role: Option<Role>,
    pub vfs: Option<u16>,
}

impl Rule {
    fn matches(&self, address: Option<PciAddress>, device_id: Option<DeviceId>) -> bool {
        (self.pci_address.is_none() || self.pci_address == address)
            && (self.device_id.is_none() || self.device_id == device_id)
    }
}

/// Every declaration, and which of them wins.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub flags: Settings,
    pub config: Settings,
    pub default_workload: Option<Role>,
    pub cluster: Cluster,
}

impl Policy {
    /// The annotation wins because it is about this node, where a flag is about a fleet.
    pub fn expect_gpus(&self) -> Option<u16> {
        let annotated = self.cluster.node().and_then(|node| node.expect_gpus().ok()?);
        annotated.or(self.flags.expect_gpus).or(self.config.expect_gpus)
    }

    pub fn fabric_mode(&self) -> FabricModel {
        self.flags.fabric_mode.or(self.config.fabric_mode).unwrap_or(FabricModel::Auto)
    }

    pub fn require_vgpu_devices(&self) -> bool {
        self.flags.require_vgpu_devices.or(self.config.require_vgpu_devices).unwrap_or(false)
    }

    pub fn skips(&self, check: Check) -> bool {
        let settings = if self.flags.skip_checks.is_empty() { &self.config } else { &self.flags };
        settings.skip_checks.contains(&check)
    }

    /// The first rule that matches. A GPU that is gone or unreadable may have no known device id.
    pub fn rule(&self, address: PciAddress, device_id: Option<DeviceId>) -> Option<&Rule> {
        self.config.gpus.iter().find(|rule| rule.matches(Some(address), device_id))
    }

    /// The role given to this one GPU.
    pub fn own_role(&self, address: PciAddress, device_id: Option<DeviceId>) -> Option<Role> {
        let annotated = self.cluster.node().and_then(|node| node.ignore_gpus().ok());
        if annotated.is_some_and(|ignored| ignored.contains(&address)) {
            return Some(Role::Ignore);
        }
        self.rule(address, device_id)?.role
    }
}

/// The role in a workload file's text. An empty file declares nothing.
pub fn parse_workload_file(content: &str) -> Result<Option<Role>, String> {
    let mut declared = None;
    for (number, line) in text::settings_lines(content) {
        let role = Role::parse_workload(text::unquote(line)).map_err(|problem| format!("line {number}: {problem}"))?;
        if *declared.get_or_insert(role) != role {
            return Err(format!("line {number}: a second workload, {role}"));
        }
    }
    Ok(declared)
}
