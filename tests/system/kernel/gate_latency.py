"""How long after the kernel a gate opens, beside a 5 s poll. A benchmark: run benches/gate_latency.sh."""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import get
from kernel.exporter import GuestExporter, add_to
from lab.guest import Guest
from lab.host import A100, A100_VFS, Host
from lab.image import Image

POLL_SECONDS = 5
LAST_PARENT = f"/sys/class/mdev_bus/{A100_VFS[-1]}"


def time_of_opening(exporter):
    status, body = get(f"{exporter.url}/readyz/vgpu-manager?wait=25s")
    assert status == 200, body
    return time.monotonic()


def trial(host, exporter, phase):
    """The seconds that the gate and the poll take to see the last of 16 VFs, which comes `phase` into a poll."""
    exporter.expect(("vfs_disabled", A100))
    host.pause_driver_at("probe-vf15")
    with ThreadPoolExecutor() as pool:
        opened = pool.submit(time_of_opening, exporter)
        poll = host.start(f"sh -c 'until test -e {LAST_PARENT}; do sleep {POLL_SECONDS}; done'")
        time.sleep(phase)
        # The other 15 come just before, so that the exporter is still coalescing their events.
        host.start_setting_vfs(16)
        host.await_pause("probe-vf15")
        assert not opened.done()
        released = time.monotonic()
        host.resume_driver()
        # A command that waits in the guest would take its one CPU from the exporter.
        opened.result()
        poll.wait()
        polled = time.monotonic()
    host.set_vfs(0)
    return opened.result() - released, polled - released


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series", help="the kernel: 6.1 or 6.12")
    parser.add_argument("trials", type=int)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Guest(add_to(Image(folder, arguments.series)).pack(), folder / "console.log") as guest:
            host = Host(guest)
            host.fit(A100)
            host.start_vgpu_manager()
            exporter = GuestExporter(host, folder, "--workload=vm-vgpu --scan.interval=60s")
            phases = [POLL_SECONDS * n / arguments.trials for n in range(arguments.trials)]
            gate, poll = zip(*(trial(host, exporter, phase) for phase in phases), strict=True)

    print(f"Linux {arguments.series}, {arguments.trials} trials, in ms from the release of the last VF's probe")
    print(f"{'':10}{'least':>8}{'median':>8}{'mean':>8}{'most':>8}")
    for label, seconds in (("gate", gate), ("5 s poll", poll)):
        figures = (summary(seconds) for summary in (min, statistics.median, statistics.mean, max))
        print(f"{label:10}" + "".join(f"{figure * 1000:8.0f}" for figure in figures))
    print(f"gate / poll, of the means: {statistics.mean(gate) / statistics.mean(poll):.3f}")


if __name__ == "__main__":
    main()
