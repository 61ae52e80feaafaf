"""What cargo builds: by `cargo install --locked --git`, and by the README's first command."""

import os
import re
import shutil
from pathlib import Path

from harness import REPO, Process, eventually, free_port, get
from packages.built import BUILT, NAME


def test_an_installed_demo_runs_with_no_source_in_sight(tmp_path):
    binary = shutil.copy(BUILT / "cargo-install/bin" / NAME, tmp_path)
    cargo_home = os.environ.get("CARGO_HOME", Path.home() / ".cargo")
    hide = 'mount -t tmpfs none "$1"; mount -t tmpfs none "$2"; shift 2; exec "$@"'
    address = f"127.0.0.1:{free_port()}"
    demo = ("unshare", "--mount", "sh", "-ec", hide, "sh", REPO, cargo_home, binary, "demo")
    with Process(tmp_path / "log", *demo, f"--web.listen-address={address}", cwd=tmp_path):
        eventually(lambda: get(f"http://{address}/readyz")[0] == 200, "the demo's host to come up", 120)
        assert "A100" in get(f"http://{address}/")[1]


def test_the_readmes_first_command_serves_the_demo(tmp_path):
    command = re.search(r"```sh\n([^#\n]+)", (REPO / "README.md").read_text())[1].split()
    address = f"127.0.0.1:{free_port()}"
    # A directory of its own leaves the whole build in target/debug alone.
    variables = {"CARGO_TARGET_DIR": str(BUILT.parent / "demo"), "GPU_READINESS_WEB_LISTEN_ADDRESS": address}
    with Process(tmp_path / "log", *command, cwd=REPO, env=os.environ | variables) as demo:
        eventually(lambda: "listening" in demo.output() or demo.popen.poll() is not None, "the build", 900)
        eventually(lambda: get(f"http://{address}/readyz")[0] == 200, f"the demo's host; see {demo.log}", 120)
        assert "Simulated host" in get(f"http://{address}/")[1]
