#!/usr/bin/env bash
# Builds other people's packages under `opsbuild run`. Usage: run.sh DIR [PYTEST OPTIONS]; DIR keeps the objects.
set -euo pipefail
# shellcheck source=tools/environment.sh
. "$(dirname "$0")/../../tools/environment.sh"

use_downloads "${1:?name a folder for the downloads}"
shift
need_packages mount
install_opsbuild "[test]"
"$python" -m pytest -v --durations 0 "$root/tests/corpus" "$@"
