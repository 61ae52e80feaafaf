//! What `nvidia-smi` says of each GPU. This is the one program of the host that any command runs.

use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use crate::sources::pci::PciAddress;

const QUERY: &str =
    "--query-gpu=pci.bus_id,pci.device_id,driver_version,uuid,pcie.link.width.current,mig.mode.current,compute_mode";
const NO_DEVICES: &str = "No devices were found";
const MAX_OUTPUT: u64 = 1 << 20;
/// Other words in brackets are errors, such as `[GPU requires reset]`.
const NO_VALUE: [&str; 2] = ["[N/A]", "[Not Supported]"];

pub struct Listed {
    pub error: Option<String>,
    /// In lower case, without the vendor's.
    pub device_id: String,
    pub driver_version: String,
    pub uuid: String,
    pub link_width: Option<u8>,
    pub is_in_mig_mode: bool,
    pub is_prohibited: bool,
}

pub fn list(timeout: Duration) -> anyhow::Result<BTreeMap<PciAddress, Listed>> {
    let output = run(timeout)?;
    let gpus = BTreeMap::from_iter(output.lines().filter_map(parse));
    if gpus.is_empty() && !output.contains(NO_DEVICES) {
        bail!("nvidia-smi says {:?}", output.lines().next().unwrap_or_default());
    }
    Ok(gpus)
}

/// Its exit status says nothing of the other GPUs when one has failed.
fn run(timeout: Duration) -> anyhow::Result<String> {
    let (mut output, started) = (tempfile::tempfile()?, Instant::now());
    let mut command = Command::new("nvidia-smi");
    command.args([QUERY, "--format=csv,noheader"]).stdin(Stdio::null());
    let mut child =
        command.stdout(output.try_clone()?).stderr(output.try_clone()?).spawn().context("cannot run nvidia-smi")?;
    while child.try_wait()?.is_none() {
        if started.elapsed() > timeout {
            child.kill()?;
            bail!("nvidia-smi has not answered within --nvml.timeout");
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    output.rewind()?;
    Ok(std::io::read_to_string(output.take(MAX_OUTPUT))?)
}

/// `00000000:41:00.0, 0x233010DE, 580.65.05, GPU-5f0e..., 16, Disabled, Default`
fn parse(line: &str) -> Option<(PciAddress, Listed)> {
    let [address, ids, version, uuid, width, mig, mode] = Vec::from_iter(line.split(", "))[..] else { return None };
    let listed = Listed {
        error: line.split(", ").find(|field| field.starts_with('[') && !NO_VALUE.contains(field)).map(Into::into),
        device_id: ids.get(2..6)?.to_lowercase(),
        driver_version: version.into(),
        uuid: uuid.into(),
        link_width: width.parse().ok(),
        is_in_mig_mode: mig == "Enabled",
        is_prohibited: mode == "Prohibited",
    };
    Some((address.parse().ok()?, listed))
}
