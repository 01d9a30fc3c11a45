#!/usr/bin/env bash
# Run pytest with its temporary files in memory, if there is room: in_memory.sh PYTEST ARGUMENT...
# Stapes writes each file atomically, which on a disk takes milliseconds, and a fifth of a tiny
# training's time. The files go when the run ends: to look at a failure's, run pytest directly.
set -euo pipefail

needed_kb=$((16 << 20))
has_room() {
  local shared available
  shared=$(df -k --output=avail /dev/shm | tail -1)
  available=$(awk '/^MemAvailable:/ {print $2}' /proc/meminfo)
  ((shared > needed_kb && available > needed_kb))
}
# Some tests write programs and run them.
allows_programs() { [[ $(findmnt --noheadings --output OPTIONS /dev/shm) != *noexec* ]]; }

if [[ -w /dev/shm ]] && has_room && allows_programs; then
  folder=$(mktemp -d /dev/shm/stapes-tests-XXXX)
  trap 'rm -rf "$folder"' EXIT
  "$@" --basetemp="$folder"
else
  exec "$@"
fi
