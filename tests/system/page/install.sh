#!/usr/bin/env bash
# Installs Debian's Chromium, and Playwright to drive it.
set -euo pipefail
# shellcheck source=tests/system/tools.sh
. "$(dirname "$0")/../tools.sh"

apt_install chromium fonts-dejavu-core
pip_install -r "$(dirname "$0")/requirements.txt"
