fn main() -> std::process::ExitCode {
    gpu_readiness_exporter::main()
}
