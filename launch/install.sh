#!/usr/bin/env bash
# Build the recommended stack, apply the patches and run doctor. It can be run again.
#
#   bash launch/install.sh ascend|cuda|cpu
#
# DRY_RUN=1 prints the steps. docs/reference.md lists the options.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/lib/python.sh"

install_stack "$@"
