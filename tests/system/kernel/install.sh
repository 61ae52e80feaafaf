#!/usr/bin/env bash
# Installs what the `kernel` suite needs.
exec "$(dirname "$0")/../lab/install.sh" 6.1 6.12
