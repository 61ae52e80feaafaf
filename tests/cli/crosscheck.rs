//! `crosscheck`, with `nvidia-smi` played by a script. The `nvidia` suite has the real one.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::cuda_start::{CUDA_PATH, installed};
use crate::support::*;

const UUID: &str = "GPU-5f0e1d2c-3b4a-5968-7786-95a4b3c2d1";

/// What `nvidia-smi` says of two healthy GPUs.
fn rows(fixture: &Fixture) -> [String; 2] {
    let version = fs::read_to_string(fixture.path("/sys/module/nvidia/version")).unwrap();
    let row =
        |bus| format!("00000000:{bus}:00.0, 0x233010DE, {}, {UUID}{bus}, 16, Disabled, Default\n", version.trim());
    ["41", "81"].map(row)
}

fn command(fixture: &Fixture) -> Command {
    // A script that this process wrote could be open in a sibling's child, and so refuse to run.
    let _ = symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/fake-nvidia-smi"), fixture.beside("nvidia-smi"));
    let path = format!("{}:{}", fixture.beside("").display(), std::env::var("PATH").unwrap());
    let mut command = fixture.command(&format!("crosscheck {CONTAINER}"));
    command.env("PATH", path).env("TMPDIR", fixture.beside(""));
    command
}

fn crosscheck(fixture: &Fixture, nvidia_smi: &str, cuda: &str) -> Finished {
    fs::write(fixture.beside("answer"), nvidia_smi).unwrap();
    run(command(fixture).env("FAKE_CUDA", cuda))
}

fn without_nvml(fixture: &Fixture, nvidia_smi: &str) -> Finished {
    fs::write(fixture.beside("answer"), nvidia_smi).unwrap();
    run(command(fixture).env("FAKE_CUDA", "").env("GPU_READINESS_NVML", "off"))
}

#[test]
fn a_healthy_host_agrees_and_leaves_a_snapshot_that_opens() {
    let fixture = installed("");
    let finished = crosscheck(&fixture, &rows(&fixture).concat(), "");
    assert!(finished.code == Some(0) && finished.stdout.contains("0 of 17 comparisons disagree"), "{finished:?}");
    let snapshot = finished.stdout.split_whitespace().last().unwrap();
    assert_eq!(run(binary("check --from").arg(snapshot)).code, Some(0));
}

#[test]
fn a_ready_gpu_agrees_without_nvml() {
    let fixture = installed("");
    let healthy = rows(&fixture).concat().replace("Disabled", "[N/A]");
    let finished = without_nvml(&fixture, &healthy);
    assert!(finished.code == Some(0) && finished.stdout.contains("0 of 13 comparisons disagree"), "{finished:?}");
    let finished = without_nvml(&fixture, &healthy.replace("Default", "Prohibited"));
    assert!(finished.code == Some(1) && finished.stdout.contains("compute prohibited"), "{finished:?}");
}

#[test]
fn a_gpu_that_is_unready_for_another_cause_still_counts_as_working() {
    let mut fixture = installed("");
    fixture.change(|host| host.remove(CUDA_PATH));
    let finished = without_nvml(&fixture, &rows(&fixture).concat());
    assert!(finished.stdout.contains("NOT READY") && !finished.stdout.contains("working GPU"), "{finished:?}");
    let finished = without_nvml(&fixture, "No devices were found\n");
    assert!(finished.code == Some(1) && finished.stdout.contains("check has a working GPU"), "{finished:?}");
}

#[test]
fn an_unknown_verdict_agrees_with_nothing() {
    let finished = crosscheck(&installed("crash"), "No devices were found\n", "");
    assert!(finished.code == Some(2) && finished.stdout.contains("check cannot tell whether"), "{finished:?}");
}

#[test]
fn cuda_that_proves_nothing_is_no_agreement() {
    for (nvml, cuda) in [("", "retain=2"), ("fabric-state=2", "")] {
        let fixture = installed(nvml);
        let finished = crosscheck(&fixture, &rows(&fixture).concat(), cuda);
        assert!(finished.code == Some(2) && finished.stdout.contains("not compared with CUDA"), "{finished:?}");
    }
}

#[test]
fn a_crash_of_cuda_on_a_ready_host_disagrees() {
    let fixture = installed("");
    let finished = crosscheck(&fixture, &rows(&fixture).concat(), "crash=1");
    assert!(finished.code == Some(1) && finished.stdout.contains("CUDA has crashed"), "{finished:?}");
}

#[test]
fn each_disagreement_is_named_and_no_uuid_is() {
    let fixture = installed("");
    let [a, b] = rows(&fixture);
    let cases = [
        (a.clone(), "", format!("{B}: check has a working GPU, and nvidia-smi has no working GPU")),
        (format!("{a}{b}{}", b.replace(":81:", ":C1:")), "", "0000:c1:00.0: check has no working GPU".into()),
        (a.clone() + &b.replace(", 16,", ", 8,"), "", format!("{B}, link width: check has 16, and nvidia-smi has 8")),
        (a.clone() + &b.replace("Disabled", "Enabled"), "", format!("{B}, MIG mode")),
        (a.clone() + &b.replace("Default", "Prohibited"), "", format!("{B}, compute prohibited")),
        (a.clone() + &b.replace("Default", "[GPU requires reset]"), "", "nvidia-smi has [GPU requires reset]".into()),
        (a.clone() + &b.replace("d181", "d182"), "", format!("{B}, UUID")),
        (a + &b, "retain=46", format!("{B}: check has ready, and CUDA has failed")),
    ];
    for (nvidia_smi, cuda, words) in cases {
        let finished = crosscheck(&fixture, &nvidia_smi, cuda);
        assert_eq!(finished.code, Some(1), "{finished:?}");
        assert!(finished.stdout.contains(&words) && finished.stdout.contains("\n1 of "), "{words}: {finished:?}");
        assert!(!finished.stdout.contains(UUID));
    }
}

#[test]
fn nvidia_smi_is_kept_from_a_dead_gpu_and_its_silence_is_no_agreement() {
    let mut fixture = installed("");
    let failed = crosscheck(&fixture, "Failed to initialize NVML: Unknown Error\n", "");
    assert!(failed.code == Some(2) && failed.stdout.contains("Failed to initialize NVML"), "{failed:?}");

    fs::remove_file(fixture.beside("asked")).unwrap();
    fixture.change(|host| host.fall_off_the_bus(B));
    let withheld = crosscheck(&fixture, "", "");
    assert!(withheld.code == Some(2) && !fixture.beside("asked").exists(), "{withheld:?}");
}
