"""GPUs that leave the bus while the exporter runs."""

from kernel.exporter import NODE
from lab.host import A100, RTX, RTX_AUDIO, T4


def test_a_hot_removed_gpu_closes_every_gate_until_it_is_back(host, serve):
    host.load("nvidia")
    exporter = serve("container")
    gates = exporter.expect_ready()["gates"]
    exporter.await_later_scan()

    host.remove(A100)
    status = exporter.expect(("gpu_missing", A100), pci_address=[T4, RTX])
    assert set(status["gates"].values()) == {"fail"}
    with exporter.stays_closed(*gates):
        exporter.await_later_scan()
    host.rescan()

    assert exporter.expect_ready()["gates"] == gates


def test_a_host_left_with_only_an_audio_function_is_not_ready(host, serve):
    host.fit(RTX_AUDIO)
    host.load("nvidia")

    serve("container").expect(("no_gpus", NODE))
