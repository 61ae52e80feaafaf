"""One control plane and one node serve every test. Each test installs the chart anew."""

import pytest

from deploy.chart import DEPLOY
from deploy.cluster import Cluster
from deploy.network import private_network
from kubelet import images, node
from kubelet.release import Release
from lab.host import A100, Host


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    # The node's name is in no DNS.
    api_flags = ["--kubelet-preferred-address-types=InternalIP"]
    with private_network(), Cluster(tmp_path_factory.mktemp("cluster"), api_flags) as cluster:
        flags = (f"--kubeconfig={cluster.kubeconfig}", "--leader-elect=false", "--secure-port=0")
        with (
            cluster.start("kube-controller-manager", *flags, f"--root-ca-file={cluster.certificate}"),
            cluster.start("kube-scheduler", *flags),
        ):
            cluster.kubectl("apply", "--filename", DEPLOY / "kustomize/namespace.yaml")
            yield cluster


@pytest.fixture(scope="package")
def guest(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    files = node.image(folder, cluster, images.archives(tmp_path_factory.mktemp("images")))
    with node.boot(files, folder / "console.log") as guest:
        daemons = node.join(guest, cluster)
        cluster.kubectl("label", "node", node.NAME, "nvidia.com/gpu.present=true")
        yield guest
        for name, daemon in daemons.items():
            (folder / f"{name}.log").write_text(daemon.output())


@pytest.fixture
def host(guest):
    """One A100, with no driver yet."""
    host = Host(guest)
    host.fit(A100)
    yield host
    host.reset()
    guest.run("rm -rf /run/nvidia")


@pytest.fixture
def release(cluster, host):
    release = Release(cluster, host)
    yield release
    # pytest shows this only for a test that failed.
    print(cluster.kubectl("describe", "pods"))
    print(cluster.try_kubectl("logs", "--selector=app.kubernetes.io/name", "--all-containers", "--prefix").stdout)
    release.uninstall()
