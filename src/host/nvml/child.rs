//! The child's side: one NVML session, one line of JSON, and exit.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::process::ExitCode;

use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::HostVgpuMode;
use nvml_wrapper::error::NvmlError;
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::facts::{NvmlAnswer, NvmlGpu, PciAddress, VgpuMode};

/// The first argument that makes the binary this child. It is no public command.
pub const COMMAND: &str = "__nvml";

/// The arguments are the library's path and the GPUs' addresses.
pub fn main(arguments: &[OsString]) -> ExitCode {
    // No session may outlive the exporter.
    let _ = set_parent_process_death_signal(Some(Signal::TERM));
    let Some((library, gpus)) = arguments.split_first() else {
        return ExitCode::from(2);
    };
    let answer = ask(library, gpus.iter().filter_map(|gpu| gpu.to_str()?.parse().ok()));
    match writeln!(std::io::stdout(), "\n{}", serde_json::json!(answer)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

fn ask(library: &OsStr, gpus: impl Iterator<Item = PciAddress>) -> NvmlAnswer {
    match Nvml::builder().lib_path(library).init() {
        Ok(nvml) => NvmlAnswer::Gpus(gpus.map(|address| (address, ask_gpu(&nvml, address))).collect()),
        Err(NvmlError::LibRmVersionMismatch) => NvmlAnswer::VersionMismatch,
        Err(error) => NvmlAnswer::Failed(error.to_string()),
    }
}

fn ask_gpu(nvml: &Nvml, address: PciAddress) -> NvmlGpu {
    let mode = nvml.device_by_pci_bus_id(address.to_string()).map(|device| device.vgpu_host_mode());
    match mode {
        Ok(Ok(HostVgpuMode::NonSriov)) => NvmlGpu::Present(Some(VgpuMode::NonSriov)),
        Ok(Ok(HostVgpuMode::Sriov)) => NvmlGpu::Present(Some(VgpuMode::Sriov)),
        Ok(Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_))) => NvmlGpu::Present(None),
        Ok(Err(NvmlError::GpuLost)) | Err(NvmlError::GpuLost) => NvmlGpu::Lost,
        Ok(Err(error)) | Err(error) => NvmlGpu::Failed(error.to_string()),
    }
}
