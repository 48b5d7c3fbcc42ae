#!/bin/sh
# Stops a job at once, with the cause and the fix, on a node where its ops would not load. Arguments go to
# `opsbuild report`. In a batch script, once the job's environment is active:
#
#   srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 slurm-prolog.sh fused_adam cpu_adam || exit
#
# With no names it checks all the prefix's ops. Prolog= in slurm.conf passes neither arguments nor a PATH, and a failure
# there drains the node. So give it a script of its own, with the command in the jobs' environment and their ops:
#
#   OPSBUILD=/opt/venv/bin/opsbuild exec /opt/slurm-prolog.sh deepspeed.cpu_adam
report=$("${OPSBUILD:-opsbuild}" report --strict "$@" 2>&1) && exit 0
printf 'The ops are not ready on %s:\n%s\n' "${SLURMD_NODENAME:-this node}" "$report" >&2
exit 1
