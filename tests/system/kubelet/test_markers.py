"""The gate for GPU Operator: its pod's stages, and the files that the operator's other pods wait for."""

import pytest

from harness import eventually
from kubelet.release import PATIENCE
from lab.host import A100, A100_VFS, privileges

FOLDER = "/run/nvidia/validations"
VGPU_HOST = {"workload-type": "vm-vgpu"}
MANAGER_READY = VGPU_HOST | {"vgpu-manager-ready": ""}
DEVICES_READY = MANAGER_READY | {"vgpu-devices-ready": ""}
PASSTHROUGH_HOST = {"workload-type": "vm-passthrough"}


def markers(guest):
    listing = guest.run(f'for file in {FOLDER}/*; do test ! -f "$file" || echo "${{file##*/}}=$(cat $file)"; done')
    return dict(line.partition("=")[::2] for line in listing.splitlines())


def expect_markers(guest, wanted):
    eventually(lambda: markers(guest) == wanted, f"markers {wanted}", PATIENCE)


def provision(host):
    host.start_vgpu_manager()
    host.set_vfs(16)
    host.create_vgpu(A100_VFS[0])


@pytest.fixture
def gate(guest, release):
    """The gate's pod, on a vGPU node that has no driver yet."""
    assert not guest.succeeds(f"test -e {FOLDER}")
    release.label("nvidia.com/gpu.deploy.sandbox-validator=false")
    release.install("vm-vgpu", {"gpuOperatorGate": {"enabled": True}})
    expect_markers(guest, VGPU_HOST)
    return release.pod("gate")


def test_markers_and_stages_follow_provisioning_in_a_folder_that_the_kubelet_made(guest, host, release, gate):
    assert guest.run(f"stat -c '%u %a' {FOLDER}") == "0 755"
    writer = int(guest.run("ps -o pid,args | awk '/exporter [m]arkers/ { print $1 }'"))
    assert privileges(guest, writer) == {"uids": {0}, "capabilities": {0}}

    host.start_vgpu_manager()
    host.pause_driver_at("probe-vf15")
    enabling = host.start_setting_vfs(16)
    release.expect_log(gate, "vgpu-manager", A100, "parents_incomplete")
    release.expect_status(gate, "Init:2/5")
    assert markers(guest) == VGPU_HOST

    host.resume_driver()
    assert enabling.wait() == 0
    expect_markers(guest, MANAGER_READY)
    release.expect_log(gate, "vgpu-devices", A100, "no_vgpu_devices")
    release.expect_status(gate, "Init:4/5")
    assert markers(guest) == MANAGER_READY

    host.create_vgpu(A100_VFS[0])
    expect_markers(guest, DEVICES_READY)
    release.expect_status(gate, "Running")


def test_markers_go_with_a_lost_driver_and_come_back_with_it(guest, host, release, gate):
    provision(host)
    expect_markers(guest, DEVICES_READY)
    # The stock validator has nothing more to say by now.
    release.expect_status(gate, "Running")

    host.set_vfs(0)
    host.stop_vgpu_manager()
    expect_markers(guest, VGPU_HOST)

    provision(host)
    expect_markers(guest, DEVICES_READY)


@pytest.mark.usefixtures("gate")
def test_markers_follow_a_change_of_role(guest, host, release):
    provision(host)
    expect_markers(guest, DEVICES_READY)

    release.label("nvidia.com/gpu.workload.config=vm-passthrough")
    expect_markers(guest, PASSTHROUGH_HOST)

    host.set_vfs(0)
    host.stop_vgpu_manager()
    host.bind(A100, "vfio-pci")
    expect_markers(guest, PASSTHROUGH_HOST | {"vfio-pci-ready": ""})


@pytest.mark.usefixtures("gate")
def test_handing_the_node_back_to_the_stock_validator_leaves_only_the_files_of_others(guest, host, release):
    provision(host)
    guest.write(f"{FOLDER}/cc-manager-ready", "")
    expect_markers(guest, DEVICES_READY | {"cc-manager-ready": ""})

    release.label("nvidia.com/gpu.deploy.sandbox-validator=true")

    expect_markers(guest, {"cc-manager-ready": ""})
