#!/usr/bin/env bash
# Installs what is missing, then opsbuild, and builds the bundled ops. Arguments go to `opsbuild build`.
# It uses the active Python environment if that has torch, and else .venv in this folder.
set -euo pipefail
# shellcheck source=tools/environment.sh
. "$(dirname "$0")/environment.sh"

need_build_packages
active=${VIRTUAL_ENV:-${CONDA_PREFIX:-}}
if [ -n "$active" ] && has_torch "$active/bin/python"; then python=$active/bin/python; else need_local_python; fi
install_opsbuild ""
"$(dirname "$python")/opsbuild" build "$@"
echo "Scripts that $python runs can now call opsbuild.load." >&2
