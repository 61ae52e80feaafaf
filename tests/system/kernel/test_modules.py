"""Loading and unloading the driver."""

from kernel.exporter import NODE
from lab.host import RTX, RTX_AUDIO, T4

NO_MODULE = ("module_not_loaded", NODE)
NO_VGPU_MODULE = ("vgpu_module_not_loaded", NODE)
NO_DAEMON = ("vgpu_daemon_not_running", NODE)


def test_driver_gate_stays_closed_until_the_module_is_live_though_the_gpu_is_bound(host, serve):
    host.fit(RTX, RTX_AUDIO)
    exporter = serve("container")

    with exporter.stays_closed("driver"):
        exporter.expect(NO_MODULE, ("gpu_unbound", RTX))
        loading = host.start("modprobe nvidia pause_at=init")
        host.await_pause("init")
        exporter.expect(NO_MODULE, driver=["nvidia"])
    host.resume_driver()

    assert loading.wait() == 0
    exporter.expect_ready()
    assert exporter.transitions("driver") == 1


def test_driver_gate_closes_as_soon_as_the_module_starts_to_unload(host, serve):
    host.fit(T4)
    host.load("nvidia")
    exporter = serve("container")
    exporter.expect_ready()

    host.pause_driver_at("exit")
    host.start("rmmod nvidia")
    host.await_pause("exit")

    exporter.expect(NO_MODULE, driver=["nvidia"])
    with exporter.stays_closed("driver"):
        host.resume_driver()
        exporter.expect(NO_MODULE, ("gpu_unbound", T4))


def test_vgpu_gates_open_one_by_one_as_a_t4_host_is_provisioned(host, serve):
    host.fit(T4)
    exporter = serve("vm-vgpu")

    with exporter.stays_closed("vgpu-devices"):
        with exporter.stays_closed("vgpu-manager"):
            exporter.expect(NO_MODULE, NO_VGPU_MODULE, NO_DAEMON, ("gpu_unbound", T4))
            host.load("nvidia")
            assert exporter.expect(NO_VGPU_MODULE, NO_DAEMON, ("parents_missing", T4))["gates"]["driver"] == "pass"
            host.load("nvidia_vgpu_vfio")
            exporter.expect(NO_DAEMON)
        host.start_vgpu_daemon()
        # It advertises 16 VFs, as a real T4 does, and needs none.
        status = exporter.expect_ready(vfs_enabled=[0], vfs_capacity=[16])
        assert [(found["reason"], found["pci_address"]) for found in status["findings"]] == [("no_vgpu_devices", T4)]
    host.create_vgpu(T4)

    assert exporter.expect_ready(vgpu_devices=[1])["gates"]["vgpu-devices"] == "pass"
    assert [exporter.transitions(gate) for gate in ("driver", "vgpu-manager", "vgpu-devices")] == [1, 1, 1]


def test_vgpu_gate_closes_when_the_daemon_dies(host, serve):
    host.fit(T4)
    host.start_vgpu_manager()
    exporter = serve("vm-vgpu")
    exporter.expect_ready()

    host.stop_vgpu_daemon()

    exporter.expect(NO_DAEMON)
