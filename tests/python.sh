#!/usr/bin/env bash
# Print the path of a Python of that version: the one on PATH, or else conda-forge's, which goes into .cache.
#
#   bash tests/python.sh 3.12
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../launch/lib/python.sh"

version=${1:-}
if [[ ! $version =~ ^3\.1[012]$ ]]; then
  echo "error: there is no supported Python '$version'. Choose 3.10, 3.11 or 3.12." >&2
  exit 2
fi
prefix=$REPOSITORY/.cache/python$version
for candidate in "$prefix/bin/python3" "python$version"; do
  if [[ $(version_of "$candidate") == "$version" ]]; then
    command -v "$candidate"
    exit
  fi
done
if ! command -v micromamba >/dev/null; then
  echo "error: neither python$version nor micromamba, which could fetch it, is on PATH. Install one of them." >&2
  exit 1
fi
echo "Installing Python $version from conda-forge into $prefix" >&2
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "python=$version" >&2
echo "$prefix/bin/python3"
