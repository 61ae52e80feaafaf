#!/usr/bin/env bash
# Installs shellcheck; ruff and mypy come with every suite.
set -euo pipefail
# shellcheck source=tests/system/tools.sh
. "$(dirname "$0")/../tools.sh"

apt_install shellcheck
