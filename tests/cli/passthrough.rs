//! Verdicts on hosts for passthrough.

use crate::support::*;

const ON_DEMAND: &str = "--workload vm-passthrough-on-demand";
const AUDIO: &str = "0000:41:00.1";

fn card_grouped_with(host: &mut Host, member: &str, driver: Option<&str>) {
    host.gpu(A, A5000, VFIO);
    host.device(member, (0x10de, 0x1aef), 0x04_0300, driver);
    host.group(&[A, member]);
}

#[test]
fn passthrough_needs_no_nvidia_module() {
    for driver in ["vfio-pci", "nvgrace_gpu_vfio_pci"] {
        judge(PASSTHROUGH, |host| host.gpu("10001:80:00.0", H100, Some(driver)))
            .ready()
            .gate("driver", "not_applicable")
            .gpu("host_vgpu_mode", "none");
    }
}

#[test]
fn a_card_off_vfio_is_told_how_to_get_there() {
    judge(PASSTHROUGH, |host| host.gpu(A, T4, None)).fails("gpu_unbound", A).says("0000:41:00.0/driver_override");
    judge(PASSTHROUGH, |host| host.gpu(A, T4, Some("nouveau")))
        .fails("wrong_driver", A)
        .says("nouveau")
        .says("running VM");
}

#[test]
fn leftover_vfs_explain_a_failed_bind() {
    judge(PASSTHROUGH, |host| a100(host, A, 16)).fails("vfs_left_enabled", A).says("sriov-manage -d 0000:41:00.0");
}

#[test]
fn a_group_made_up_by_noiommu_mode_is_no_iommu() {
    judge(PASSTHROUGH, |host| {
        host.gpu(A, T4, VFIO);
        let group = host.group(&[A]);
        host.write(group.join("name"), "vfio-noiommu\n");
    })
    .fails("iommu_disabled", A);
}

#[test]
fn harmless_drivers_may_share_the_group() {
    for driver in [None, VFIO, Some("pci-stub"), Some("pcieport"), Some("mlx5_vfio_pci")] {
        judge(PASSTHROUGH, |host| card_grouped_with(host, AUDIO, driver)).ready();
    }
}

#[test]
fn any_other_driver_spoils_the_group() {
    for driver in ["snd_hda_intel", "pci-pf-stub", "nvidia"] {
        judge(PASSTHROUGH, |host| card_grouped_with(host, AUDIO, Some(driver)))
            .fails("iommu_group_not_viable", A)
            .says(&format!("{AUDIO} on {driver}"));
    }
}

#[test]
fn on_demand_the_cards_own_functions_may_be_on_host_drivers() {
    judge(ON_DEMAND, |host| (card_grouped_with(host, AUDIO, Some("snd_hda_intel")), host.bind(A, NVIDIA))).ready();
}

#[test]
fn on_demand_another_card_still_spoils_the_group() {
    judge(ON_DEMAND, |host| card_grouped_with(host, "0000:41:01.0", Some("snd_hda_intel")))
        .fails("iommu_group_not_viable", A);
}

#[test]
fn a_vfio_probe_that_has_not_ended_is_no_binding() {
    let mut fixture = Fixture::new(|host| (host.gpu(A, T4, VFIO), host.write("/sys/class/vfio-dev/vfio0", "")));
    fixture.check(PASSTHROUGH).fails("gpu_unbound", A);
    fixture.change(|host| host.write(Host::path(A, "vfio-dev/vfio1/dev"), "511:1\n"));
    fixture.check(PASSTHROUGH).ready();
}
