"""What the exporter serves, judged by promtool."""

import subprocess

import pytest

from harness import Exporter, demo_hosts, get
from monitoring.programs import VERSIONS, program


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("host", demo_hosts())
def test_promtool_finds_no_fault_in_a_scrape(host, version, tmp_path):
    with Exporter(tmp_path / "log", "demo", host) as exporter:
        _, scrape = get(f"{exporter.url}/metrics")
    assert "\ngpu_readiness_gpu_info{" in scrape
    command = [*program(version, "promtool"), "check", "metrics"]
    done = subprocess.run(command, input=scrape, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
