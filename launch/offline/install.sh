#!/usr/bin/env bash
# Install the bundle that this file is in, with no network. `htsr-npu bundle` puts it there.
#
#   bash install.sh [--venv DIR] [--no-host-check]
#
# In the vendor's Ascend image, leave out --venv. DRY_RUN=1 checks the bundle and prints the steps.
set -euo pipefail
bundle=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

fail() {
  printf 'error: %s\nNothing was installed.\n' "$1" >&2
  exit 1
}

# Names each missing or damaged file among the checksums on standard input.
verify() {
  local report
  report=$(cd "$bundle" && LC_ALL=C sha256sum --check --quiet --strict 2>&1) && return
  report=$(sed -e '/^sha256sum: /d' -e 's/: FAILED open or read$/ is missing or unreadable/' \
    -e 's/: FAILED$/ is damaged/' -e 's/^/  /' <<<"$report")
  fail "The bundle in $bundle is not whole. Copy these files again:"$'\n'"${report:-  SHA256SUMS is damaged}"
}

field() { sed -n "s/^  \"$1\": \"\(.*\)\",\?$/\1/p" "$bundle/manifest.json"; }

[[ -f $bundle/SHA256SUMS ]] || fail "$bundle/SHA256SUMS is missing. Copy the whole folder that 'htsr-npu bundle' wrote."
# The manifest is listed last, so this also shows a list that was cut short.
verify < <(tail -n 1 "$bundle/SHA256SUMS" | grep ' manifest.json$')

architecture=$(field architecture) version=$(field python) python=
[[ $(uname -m) == "$architecture" ]] ||
  fail "This bundle is for $architecture, and this machine is $(uname -m). Make one with --arch $(uname -m)."
for candidate in python3 "python$version"; do
  if [[ -z $python && $("$candidate" -V 2>/dev/null) == "Python $version".* ]]; then
    python=$candidate
  fi
done
[[ -n $python ]] || fail "This bundle is for Python $version, and python3 here is $(python3 -V 2>/dev/null || echo absent). \
Put python$version on PATH, or make a bundle with another --python."

echo "# the checksums" >&2
verify <"$bundle/SHA256SUMS"

installer=$(mktemp -d)
trap 'rm -rf "$installer"' EXIT
"$python" -m zipfile --extract "$bundle/wheels/$(field product)" "$installer"
"$python" -c 'import sys; sys.path.insert(0, sys.argv.pop(1))
from htsr_npu.stack.install.offline import main; main(sys.argv.pop(1))' "$installer" "$bundle" "$@"
