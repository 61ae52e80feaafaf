"""The node's container images. It can reach no registry, so all are made here."""

import shutil

import yaml

from deploy.chart import DEPLOY, containers
from deploy.images import Images
from harness import TOOLS
from lab.image import libraries

# As etc/containerd.toml names it.
SANDBOX = "localhost/idle:latest"
IDLE = '["/bin/sh", "-c", "trap exit TERM; sleep 1000000 & wait"]'


def example_pod(name):
    return yaml.safe_load((DEPLOY / f"examples/{name}-pod.yaml").read_text())


def archives(folder):
    """The project's image, and one with a shell and curl that stands in for the others that the examples name."""
    images = Images(folder)
    sources = {name: name for name in (images.build_exporter(), _build_idle(images, folder))}
    sources |= {container["image"]: SANDBOX for container in containers(example_pod("curl")["spec"])}
    for number, (name, source) in enumerate(sources.items()):
        archive = folder / f"{number}.tar"
        images.buildah("push", source, f"docker-archive:{archive}:{name}")
        yield archive


def _build_idle(images, folder):
    container = images.buildah("from", "scratch")
    for name in ("sh", "sleep"):
        images.buildah("copy", container, TOOLS / "busybox/bin/busybox", f"/bin/{name}")
    for file in ("/usr/bin/curl", *libraries("/usr/bin/curl")):
        # The copy resolves links.
        images.buildah("copy", container, shutil.copy(file, folder), file)
    images.buildah("config", "--entrypoint", IDLE, "--env=PATH=/bin:/usr/bin", container)
    images.buildah("commit", container, SANDBOX)
    return SANDBOX
