"""Builds the Containerfile with no registry: on a base made here, around the binary under test."""

import shutil

from deploy.chart import DEPLOY, pod_template, render
from harness import EXPORTER, REPO, run
from lab.image import libraries


class Images:
    """An image store of its own, in `folder`."""

    def __init__(self, folder):
        self._folder = folder

    def buildah(self, *words):
        storage = ("--storage-driver=vfs", f"--root={self._folder}/root", f"--runroot={self._folder}/run")
        return run("buildah", *storage, *words).strip()

    def build_exporter(self):
        """The image's name, which is the one that the chart uses by default."""
        binary = self._folder / "binary"
        binary.mkdir(parents=True)
        shutil.copy(EXPORTER, binary / "gpu-readiness-exporter")
        base = self.buildah("from", "scratch")
        for library in libraries(EXPORTER):
            self.buildah("copy", base, shutil.copy(library, self._folder), library)
        self.buildah("commit", base, "localhost/base")

        name = pod_template(render({}))["spec"]["containers"][0]["image"]
        sources = ("--build-arg=BASE_IMAGE=localhost/base", f"--build-context=binary={binary}", "--pull-never")
        self.buildah("build", "--isolation=chroot", *sources, f"--file={DEPLOY}/Containerfile", f"--tag={name}", REPO)
        return name
