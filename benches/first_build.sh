#!/usr/bin/env bash
# Measures the CPU time of the build in the README's first command, beside that of a whole build.
#   benches/first_build.sh [TURNS]
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT

# Prints the seconds of CPU that a build from nothing takes, with these arguments.
cpu_of_build() {
  local TIMEFORMAT='%U %S'
  rm -rf "$scratch/target"
  { time cargo build --locked --quiet --target-dir "$scratch/target" "$@" 2>&3; } 3>&2 2>"$scratch/time" || return
  awk '{ print $1 + $2 }' "$scratch/time"
}

cargo fetch --locked
for _ in $(seq "${1:-3}"); do
  demo=$(cpu_of_build --no-default-features)
  whole=$(cpu_of_build)
  awk -v demo="$demo" -v whole="$whole" 'BEGIN { printf "demo %.0f s, whole %.0f s, ratio %.2f\n", demo, whole, demo / whole }'
done
