//! NVML, played by a small C library.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::*;

const USUAL_PLACE: &str = "/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1";
const FAST: &str = "--workload vm-vgpu --scan.interval 300ms";
const SUCCESS: &str = "source_success{source=\"nvml\"}";

static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("fake.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/fake_nvml.c");
    let compiler = std::env::var_os("CC").unwrap_or_else(|| "cc".into());
    assert!(
        Command::new(compiler)
            .args(["-shared", "-fPIC", "-Wall", source, "-o"])
            .arg(&library)
            .status()
            .unwrap()
            .success()
    );
    fs::read(library).unwrap()
});

fn with_nvml<T>(behaviour: &str, build: impl FnOnce(&mut Host) -> T) -> Fixture {
    let fixture = Fixture::new(|host| (build(host), host.write(USUAL_PLACE, LIBRARY.clone())));
    behave(&fixture, behaviour);
    fixture
}

fn behave(fixture: &Fixture, behaviour: &str) {
    fs::write(fixture.beside("next"), behaviour).unwrap();
    fs::rename(fixture.beside("next"), fixture.beside("behaviour")).unwrap();
}

/// The procfs folder of each process that made `call`.
fn callers(fixture: &Fixture, call: &str) -> Vec<PathBuf> {
    let calls = fs::read_to_string(fixture.beside("calls")).unwrap_or_default();
    calls.lines().filter_map(|line| Some(Path::new("/proc").join(line.strip_prefix(call)?.trim()))).collect()
}

fn is_alive(process: &Path) -> bool {
    fs::read_to_string(process.join("stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn its_mode_outranks_the_device_id() {
    let fixture = with_nvml("sriov", |host| (host.vgpu_stack(), host.gpu(A, T4, NVIDIA)));
    fixture.check(VGPU).fails("vfs_disabled", A).gpu("host_vgpu_mode", "sriov").has("/sources/nvml", true);
}

#[test]
fn it_is_credited_only_where_it_agrees_with_sysfs() {
    for (behaviour, source) in [("non-sriov", "nvml"), ("sriov", "sysfs"), ("unsupported", "sysfs")] {
        let fixture = with_nvml(behaviour, ready_t4);
        let exporter = fixture.serve(FAST);
        eventually("its answer", || exporter.metric(SUCCESS) == Some(1.0));
        let series = format!("host_vgpu_mode{{pci_address=\"{A}\",mode=\"non_sriov\",source=\"{source}\"}}");
        eventually(&series, || exporter.metric(&series) == Some(1.0));
    }
}

#[test]
fn a_version_mismatch_fails_check_and_holds_a_local_wait() {
    let fixture = with_nvml("mismatch", ready_t4);
    fixture.check(CONTAINER).fails("nvml_version_mismatch", A).says("580.65.05").gate("driver", "fail");
    assert_eq!(run(&mut fixture.command("wait --timeout 2s")).code, Some(1));
}

#[test]
fn a_lost_gpu_fails_alone_even_if_the_session_then_hangs() {
    let fixture = with_nvml("lost", |host| (ready_t4(host), host.gpu(B, T4, NVIDIA)));
    fixture.check(&format!("{CONTAINER} --nvml.timeout 3s")).fails("gpu_lost", B).gpu("status", "pass");
}

#[test]
fn a_gpu_lost_before_the_session_begins_fails_too() {
    with_nvml("all-lost", ready_t4).check(CONTAINER).fails("gpu_lost", A);
}

#[test]
fn a_replay_says_when_it_lacks_an_answer_that_the_host_would_have_had() {
    let fixture = with_nvml("mismatch", ready_t4);
    fs::write(fixture.beside("taken"), run(&mut fixture.command("snapshot --nvml off")).stdout).unwrap();
    assert!(run(&mut fixture.elsewhere("check --from taken")).stderr.contains("the snapshot has no answer"));
}

#[test]
fn a_library_that_is_no_use_changes_no_status() {
    for behaviour in ["crash", "hang", "hang-hard", "no-permission"] {
        let fixture = with_nvml(behaviour, ready_t4);
        fixture.check(&format!("{VGPU} --nvml.timeout 1s")).ready().has("/sources/nvml", false);
        eventually("no child is left", || !callers(&fixture, "init").iter().any(|child| is_alive(child)));
    }
    judge(VGPU, ready_t4).ready().has("/sources/nvml", false);
    judge(VGPU, |host| (ready_t4(host), host.write(USUAL_PLACE, "junk"))).ready().has("/sources/nvml", false);
}

#[test]
fn it_is_never_called_where_it_could_do_harm() {
    type Build = fn(&mut Host);
    let hosts: [(&str, Build); 9] = [
        (VGPU, |host| _ = (ready_t4(host), a100(host, B, 0))),
        (VGPU, |host| _ = a100(host, A, 15)),
        ("--workload vm-vgpu --skip-check sriov_vfs", |host| _ = a100(host, A, 15)),
        (VGPU, |host| _ = (a100(host, A, 16), host.bind("0000:41:00.4", None))),
        (VGPU, |host| _ = (ready_t4(host), host.gpu(B, T4, Some("pci-pf-stub")))),
        (VGPU, |host| _ = (ready_t4(host), host.write("/sys/module/nvidia/initstate", "coming\n"))),
        (PASSTHROUGH, shared_nvswitch),
        ("", |host| _ = (host.module("nvidia"), host.gpu(A, T4, NVIDIA))),
        ("--nvml off", ready_t4),
    ];
    for (index, (flags, build)) in hosts.into_iter().enumerate() {
        let fixture = with_nvml("sriov", build);
        fixture.check(flags);
        assert_eq!(callers(&fixture, "init").len(), 0, "host {index}");
    }
}

#[test]
fn it_is_asked_once_per_driver_load_and_keeps_no_session() {
    let mut fixture = with_nvml("sriov", |host| a100(host, A, 8));
    let exporter = fixture.serve(FAST);
    exporter.await_scans(2);
    assert_eq!(callers(&fixture, "init").len(), 0);
    fixture.change(|host| a100(host, A, 16));
    for sessions in [1, 2] {
        eventually("its answer", || {
            exporter.metric(SUCCESS) == Some(1.0) && callers(&fixture, "init").len() >= sessions
        });
        exporter.await_scans(4);
        assert_eq!((callers(&fixture, "init").len(), callers(&fixture, "shutdown").len()), (sessions, sessions));
        fixture.change(|host| host.remove("/sys/module/nvidia"));
        exporter.await_reasons(&["module_not_loaded"]);
        fixture.change(|host| host.module("nvidia"));
    }
}

#[test]
fn a_fault_is_retried_and_clears() {
    let fixture = with_nvml("mismatch", ready_t4);
    let exporter = fixture.serve(&format!("{VGPU} {NO_TICK}"));
    exporter.await_reasons(&["nvml_version_mismatch"]);
    behave(&fixture, "non-sriov");
    exporter.await_reasons(&[]);
    assert_eq!(callers(&fixture, "init").len(), 2);
}

#[test]
fn a_hanging_child_holds_no_gate_gets_no_sibling_and_ends_when_a_gpu_is_unbound() {
    let mut fixture = with_nvml("hang", ready_t4);
    let exporter = fixture.serve(&format!("{FAST} --nvml.timeout 1h"));
    eventually("the child", || callers(&fixture, "init").len() == 1);
    exporter.await_scans(4);
    exporter.await_reasons(&[]);
    let [child] = &callers(&fixture, "init")[..] else { panic!("a second child") };
    assert!(is_alive(child));
    fixture.change(|host| host.bind(A, None));
    eventually("the child ends", || !is_alive(child));
}

#[test]
fn a_child_does_not_outlive_the_exporter() {
    for (behaviour, timeout) in [("hang", "1h"), ("hang-hard", "3s")] {
        let fixture = with_nvml(behaviour, ready_t4);
        let mut exporter = fixture.serve(&format!("{FAST} --nvml.timeout {timeout}"));
        eventually("the child", || callers(&fixture, "init").len() == 1);
        assert_eq!(exporter.process.stop().code, Some(0));
        eventually("the child ends", || !is_alive(&callers(&fixture, "init")[0]));
    }
}

#[test]
fn a_local_wait_goes_on_scanning_while_it_waits_for_the_child() {
    let mut fixture = with_nvml("hang", ready_t4);
    let waiter = Process::start(&mut fixture.command(&format!("wait {FAST} --nvml.timeout 1h")));
    eventually("the child", || callers(&fixture, "init").len() == 1);
    fixture.change(|host| host.bind(A, None));
    waiter.await_output("gpu_unbound");
    eventually("the child ends", || !is_alive(&callers(&fixture, "init")[0]));
}

#[test]
fn the_driver_roots_library_comes_first_and_its_absolute_link_means_that_root() {
    let fixture = Fixture::new(|host| {
        ready_t4(host);
        host.write(USUAL_PLACE, "junk");
        host.write("/run/nvidia/driver/usr/lib64/real.so", LIBRARY.clone());
    });
    std::os::unix::fs::symlink("/usr/lib64/real.so", fixture.path("/run/nvidia/driver/usr/lib64/libnvidia-ml.so.1"))
        .unwrap();
    behave(&fixture, "non-sriov");
    fixture.check(VGPU).has("/sources/nvml", true);
}
