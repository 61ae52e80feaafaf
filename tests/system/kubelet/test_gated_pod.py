"""The examples, unchanged, behind the chart with its default values."""

import pytest

from kubelet.images import example_pod
from lab.host import A100


@pytest.mark.parametrize("example", ["wait", "curl"])
def test_a_gated_pod_stays_in_init_and_logs_each_cause_until_the_host_is_ready(host, release, example):
    release.install("vm-vgpu")
    pod = release.cluster.create(example_pod(example))["metadata"]["name"]

    # An init container that ended early could not log the causes that follow.
    def expect_held_by(*cause):
        release.expect_log(pod, "wait-for-gpus", *cause)
        assert release.columns(pod) == ["0/1", "Init:0/1", "0"]

    expect_held_by("module_not_loaded")
    host.start_vgpu_manager()
    expect_held_by(A100, "vfs_disabled")
    host.pause_driver_at("probe-vf7")
    host.start_setting_vfs(16)
    expect_held_by(A100, "8 of 16", "vfs_incomplete")
    host.pause_driver_at("probe-vf15")
    expect_held_by(A100, "15 of 16", "parents_incomplete")
    host.resume_driver()

    release.expect_status(pod, "Running")
