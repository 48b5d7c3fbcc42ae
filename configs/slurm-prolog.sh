#!/bin/sh
# Stops a job at once, with the cause and the fix, on a node where its ops would not load. Arguments go to
# `opsbuild report`. In a batch script, once the job's environment is active:
#
#   srun --ntasks-per-node=1 slurm-prolog.sh fused_adam cpu_adam || exit
#
# As Prolog= in slurm.conf a failure drains the node. Slurm gives that no PATH, so set OPSBUILD to the command in the
# jobs' environment.
report=$("${OPSBUILD:-opsbuild}" report --strict "$@" 2>&1) && exit 0
printf 'The ops are not ready on %s:\n%s\n' "${SLURMD_NODENAME:-this node}" "$report" >&2
exit 1
