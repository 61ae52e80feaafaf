//! The child's side: one NVML session, one line of JSON, and exit.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::HostVgpuMode;
use nvml_wrapper::error::NvmlError;
use rustix::process::{Signal, getpid, kill_process, set_parent_process_death_signal};

use crate::facts::{NvmlAnswer, NvmlGpu, PciAddress, VgpuMode};

/// The first argument that makes the binary this child. It is no public command.
pub const COMMAND: &str = "__nvml";

/// The arguments are its longest life in milliseconds, the library's path and the GPUs' addresses.
pub fn main(arguments: &[OsString]) -> ExitCode {
    let [life, library, gpus @ ..] = arguments else {
        return ExitCode::from(2);
    };
    // No session may outlive the exporter, even in a library that ignores SIGTERM.
    let _ = set_parent_process_death_signal(Some(Signal::TERM));
    let life = Duration::from_millis(life.to_str().and_then(|life| life.parse().ok()).unwrap_or(0));
    std::thread::spawn(move || {
        std::thread::sleep(life);
        kill_process(getpid(), Signal::KILL)
    });

    let gpus = gpus.iter().filter_map(|gpu| gpu.to_str()?.parse().ok());
    let session = Nvml::builder().lib_path(library).init();
    let answer = match &session {
        Ok(nvml) => NvmlAnswer::Gpus(gpus.map(|address| (address, ask_gpu(nvml, address))).collect()),
        // It does not say which, and can then reach none of them.
        Err(NvmlError::GpuLost) => NvmlAnswer::Gpus(gpus.map(|address| (address, NvmlGpu::Lost)).collect()),
        Err(NvmlError::LibRmVersionMismatch) => NvmlAnswer::VersionMismatch,
        Err(error) => NvmlAnswer::Failed(error.to_string()),
    };
    // Before the session ends, which can hang on a lost GPU.
    match writeln!(std::io::stdout(), "\n{}", serde_json::json!(answer)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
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
