"""VFs and mdev parents, coming and going."""

import pytest

from lab.host import A100, A100_VFS, T4

VGPU_GATES = ("vgpu-manager", "vgpu-devices")


@pytest.fixture
def exporter(host, serve):
    """On a host where all is done but the A100's VFs. The T4 is a parent already, which must open nothing."""
    host.fit(T4, A100)
    host.start_vgpu_manager()
    exporter = serve("vm-vgpu")
    exporter.expect(("vfs_disabled", A100))
    return exporter


def test_gate_opens_only_when_the_probe_of_the_last_vf_ends(host, exporter):
    with exporter.stays_closed(*VGPU_GATES):
        host.pause_driver_at("probe-vf0")
        enabling = host.start_setting_vfs(16)
        for count in (1, 8, 15):
            host.pause_driver_at(f"probe-vf{count - 1}")
            exporter.expect(("vfs_incomplete", A100), saying=f"{count} of 16")
        # Every link is there now, the last VF's `driver` too.
        host.pause_driver_at("probe-vf15")
        exporter.expect(("parents_incomplete", A100), saying="15 of 16")
    host.resume_driver()

    assert enabling.wait() == 0
    exporter.expect_ready()
    assert exporter.transitions("vgpu-manager") == 1


def test_gate_waits_for_the_pf_to_come_back_from_the_stub_as_under_sriov_manage(host, exporter):
    with exporter.stays_closed(*VGPU_GATES):
        host.unbind(A100)
        exporter.expect(("gpu_unbound", A100))
        host.bind(A100, "pci-pf-stub")
        exporter.expect(("pf_on_stub", A100))
        host.set_vfs(16)
        host.unbind(A100)
        exporter.expect(("gpu_unbound", A100), vfs_enabled=[0, 16], mdev_parents=[1, 16])
    host.bind(A100, "nvidia")

    exporter.expect_ready()
    assert exporter.transitions("vgpu-manager") == 1


def test_an_enable_that_reaches_16_vfs_and_rolls_back_opens_nothing(host, exporter):
    host.set_driver_parameter("fail_vf", 15)
    host.set_driver_parameter("roll_back", 1)
    host.pause_driver_at("rollback")

    with exporter.stays_closed(*VGPU_GATES):
        enabling = host.start_setting_vfs(16)
        host.await_pause("rollback")
        exporter.expect(("vfs_not_bound", A100), vfs_enabled=[0, 16])
        host.resume_driver()
        assert enabling.wait() != 0
        exporter.expect(("vfs_disabled", A100))


def test_one_vf_whose_probe_failed_holds_the_gate_though_the_enable_succeeded(host, exporter):
    host.set_driver_parameter("fail_vf", 5)

    with exporter.stays_closed(*VGPU_GATES):
        host.set_vfs(16)
        exporter.expect(("vfs_not_bound", A100))
    host.set_driver_parameter("fail_vf", -1)
    host.bind(A100_VFS[5], "nvidia")

    exporter.expect_ready()


@pytest.mark.parametrize(
    ("parent", "finding"),
    [(T4, ("parents_missing", T4)), (A100_VFS[9], ("parents_incomplete", A100))],
    ids=["pf", "vf"],
)
def test_a_lost_parent_closes_the_gate_until_it_is_back(host, exporter, parent, finding):
    host.set_vfs(16)
    exporter.expect_ready()

    host.set_parent(parent, registered=False)
    exporter.expect(finding)
    with exporter.stays_closed(*VGPU_GATES):
        exporter.await_later_scan()
    host.set_parent(parent, registered=True)

    exporter.expect_ready()
    assert exporter.transitions("vgpu-manager") == 3


def test_disabling_vfs_leaves_no_missing_gpu(host, exporter):
    for _ in range(2):
        host.set_vfs(16)
        exporter.expect_ready()
        host.set_vfs(0)
        exporter.expect(("vfs_disabled", A100))

    # A missing GPU, even for one scan, would have closed this gate too.
    assert exporter.transitions("driver") == 0


def test_a_vf_that_lingers_without_its_physfn_link_is_never_taken_for_a_gpu(host, exporter):
    """The kernel unlinks a VF before it asks the driver to let go, which lasts as long as a VM holds the VF."""
    host.set_vfs(16)
    exporter.expect_ready()

    host.pause_driver_at("remove-vf0")
    disabling = host.start_setting_vfs(0)
    host.await_pause("remove-vf0")
    assert host.has(A100_VFS[0]) and not host.has(f"{A100_VFS[0]}/physfn")
    exporter.expect(("vfs_incomplete", A100), saying="15 of 16", pci_address=[T4, A100])
    exporter.await_later_scan()
    host.resume_driver()

    assert disabling.wait() == 0
    exporter.expect(("vfs_disabled", A100))
    assert exporter.transitions("driver") == 0


def test_these_tests_would_notice_a_gate_that_opened_and_closed_again(host, exporter):
    with (
        pytest.raises(AssertionError, match=r"ended: \{'vgpu-manager'.*changed: \['vgpu-manager'\]"),
        exporter.stays_closed(*VGPU_GATES),
    ):
        host.set_vfs(16)
        exporter.expect_ready()
        host.set_vfs(0)
        exporter.expect(("vfs_disabled", A100))
