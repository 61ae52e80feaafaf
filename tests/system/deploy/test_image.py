"""The image that the Containerfile makes."""

import json

from deploy.images import Images


def test_the_image_runs_the_version_that_the_chart_names_and_not_as_root(tmp_path):
    images = Images(tmp_path)
    name = images.build_exporter()
    config = json.loads(images.buildah("inspect", "--type=image", name))["OCIv1"]["config"]
    assert config["User"] == "65534:65534"
    container = images.buildah("from", "--pull-never", name)
    version = images.buildah("run", "--isolation=chroot", container, *config["Entrypoint"], "--version")
    assert version.split()[1] == name.rpartition(":")[2]
