//! `check --cuda`, with CUDA played by `tests/data/fake_cuda.c`. The `nvidia` suite has the real library.

use std::sync::LazyLock;

use crate::support::nvml::*;
use crate::support::*;

pub const CUDA_PATH: &str = "/usr/lib/x86_64-linux-gnu/libcuda.so.1";
static CUDA: LazyLock<Vec<u8>> = LazyLock::new(|| compile("fake_cuda.c"));

pub fn installed(nvml: &str) -> Fixture {
    with_nvml(nvml, |host| {
        host.module("nvidia");
        host.gpu(A, H100, NVIDIA);
        host.gpu(B, H100, NVIDIA);
        host.write(CUDA_PATH, CUDA.clone());
    })
}

/// As from Slurm's prolog, for a job that has one GPU.
fn check_cuda(fixture: &Fixture, behaviour: &str, flags: &str) -> Verdict {
    let mut command = fixture.command(&format!("check --cuda --output json {CONTAINER} {flags}"));
    let finished = run(command.env("FAKE_CUDA", behaviour).env("CUDA_VISIBLE_DEVICES", "one-gpu"));
    let verdict = Verdict(serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}")));
    assert_eq!(finished.code == Some(0), verdict.reasons().is_empty(), "{finished:?}");
    verdict
}

#[track_caller]
fn assert_not_evaluated(verdict: &Verdict, words: &str) {
    assert!(
        verdict.0["not_evaluated"]["cuda_start"].as_str().is_some_and(|why| why.contains(words)),
        "{:#}",
        verdict.0
    );
}

#[test]
fn each_gpu_gets_one_context_which_is_released_and_only_on_request() {
    let fixture = installed("");
    fixture.check(CONTAINER).ready();
    assert_eq!(callers(&fixture, "cuInit").len(), 0);

    check_cuda(&fixture, "", "").ready().gate("runtime", "pass").has("/sources/cuda_start", true);
    let counts = ["cuInit", "retain", "release", "mps", "one-gpu"].map(|call| callers(&fixture, call).len());
    assert_eq!(counts, [1, 2, 2, 0, 0]);
}

#[test]
fn an_error_closes_only_the_runtime_gate_and_only_for_the_gpus_that_have_it() {
    let fixture = installed("");
    let verdict = check_cuda(&fixture, "init=802", "");
    verdict.fails("cuda_failed", A).says("cuInit gives error 802 (CUDA_ERROR_SYSTEM_NOT_READY)").says("Fabric Manager");
    assert_eq!(verdict.gate("driver", "pass").reasons(), ["cuda_failed"; 2]);
    for (behaviour, call) in
        [("lookup=101", "cuDeviceGetByPCIBusId"), ("retain=46", "Retain"), ("retain=46 mode=2", "Retain")]
    {
        check_cuda(&fixture, behaviour, "").fails("cuda_failed", B).says(call).gpu("status", "pass");
    }
}

#[test]
fn a_gpu_that_its_workloads_fill_is_not_broken() {
    for (behaviour, why) in [("retain=46 mode=3", "exclusive mode"), ("retain=2", "memory is full")] {
        assert_not_evaluated(check_cuda(&installed(""), behaviour, "").ready(), why);
    }
}

#[test]
fn a_gpu_in_mig_mode_is_left_out_and_hidden() {
    let fixture = installed("mig");
    assert_not_evaluated(check_cuda(&fixture, "lookup=101", "--skip-check gpu_mode").ready(), "MIG mode");
    assert_eq!(callers(&fixture, "GPU-5f0e1d2c-3b4a-5968-7786-95a4b3c2d141 ").len(), 1);
}

#[test]
fn an_attempt_that_fails_is_no_pass_and_hides_no_earlier_answer() {
    check_cuda(&installed(""), "crash=1", "").unknown("source_failed", A).has("/sources/cuda_start", false);
    let slow = check_cuda(&installed(""), "hang=1", "--nvml off --nvml.timeout 5s");
    slow.unknown("source_failed", B).says("no answer within").gpu("status", "pass");

    let mut fixture = installed("");
    fixture.change(|host| host.write(CUDA_PATH, "junk"));
    check_cuda(&fixture, "", "").unknown("source_failed", A).says("cannot load the library");
    fixture.change(|host| host.remove(CUDA_PATH));
    check_cuda(&fixture, "", "").fails("cuda_failed", A).says("no libcuda.so.1");
}

#[test]
fn it_is_never_started_where_it_could_do_harm() {
    type Change = fn(&mut Host);
    let cases: [(&str, Change, &str); 4] = [
        ("touch=15", |_| {}, "a GPU is lost"),
        ("", |host| host.write(Host::path(B, "config"), [0xff; 64]), "responds"),
        ("", |host| host.bind(B, None), "provisioned"),
        ("", |host| host.write("/dev/tdx_guest", ""), "confidential"),
    ];
    for (nvml, change, why) in cases {
        let mut fixture = installed(nvml);
        fixture.change(change);
        assert_not_evaluated(&check_cuda(&fixture, "", ""), why);
        assert_eq!(callers(&fixture, "cuInit").len(), 0, "{why}");
    }
    run(&mut binary("check --cuda --from snapshot")).refused(&["--cuda", "--from"]);
}
