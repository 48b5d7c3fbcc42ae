"""DeepSpeed's own launcher passes opsbuild's variables on. pdsh, mpirun and srun are local stand-ins."""

import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.real_torch

LAUNCH = ["-H", "hosts", "--force_multi", "--no_ssh_check", "--master_addr", "127.0.0.1"]
# As ssh does, it gives the command a shell with a new environment.
PDSH = """shift 5
exec env -i HOME="$HOME" bash -c "$(printf '%s ' "$@" | sed 's/%%/\\x01/g; s/%n/0/g; s/\\x01/%/g')\""""
EVERY_RUNNER = """import sys
from deepspeed.launcher import multinode_runner, runner
multinode_runner.MVAPICH_TMP_HOSTFILE = "mvapich_hosts"
for name in ("openmpi", "mpich", "impi", "mvapich", "slurm"):
    runner.main([*sys.argv[1:], "--launcher", name, "train.py"])
"""


@pytest.fixture
def cluster(shop):
    """The variables under which the launcher finds the stand-ins, and no .deepspeed_env of the user's."""
    (shop.folder / "hosts").write_text("localhost slots=1\n")
    shop.script("bin/pdsh", PDSH)
    for name in ("mpirun", "srun"):
        shop.script(f"bin/{name}", 'echo "$0" "$@" >> launched')
    for name in ("mpiname", "ompi_info", "sinfo"):
        shop.script(f"bin/{name}", "echo MVAPICH2-GDR")
    return {"PATH": f"{shop.folder}/bin:/usr/bin:/bin", "HOME": shop.folder, "DS_ACCELERATOR": "cpu"}


def test_a_rank_that_pdsh_starts_has_the_variables(shop, cluster):
    job = shop.script("job", "env | grep -e ^OPSBUILD_ -e ^DS_ > seen")
    odd = "it's $HOME 100%n"
    ours = {"OPSBUILD_PREFIX": f"{odd}:~/ops", "OPSBUILD_NO_JIT": "1", "OPSBUILD_DISABLE": "1", "OPSBUILD_RUN": "/gone"}
    ours.update(OPSBUILD_FRONT="/gone", OPSBUILD_NO_INCIDENTAL=None)
    launcher = Path(sys.executable).with_name("deepspeed")
    shop.execute([launcher, *LAUNCH, "--no_python", "--no_local_rank", job], {**cluster, **ours}).succeeded()
    assert sorted((shop.folder / "seen").read_text().splitlines()) == [
        "OPSBUILD_DISABLE=1",
        "OPSBUILD_NO_JIT=1",
        f"OPSBUILD_PREFIX={shop.folder}/{odd}:{shop.folder}/ops",
    ]


def test_every_other_runner_passes_them_and_deepspeed_env_wins(shop, cluster):
    (shop.folder / ".deepspeed_env").write_text("OPSBUILD_CPU_ISA=avx2\n")
    ours = {"OPSBUILD_PREFIX": "ops", "OPSBUILD_NO_JIT": "1", "OPSBUILD_CPU_ISA": "baseline"}
    shop.execute([sys.executable, "-c", EVERY_RUNNER, *LAUNCH], {**cluster, **ours}).succeeded()
    forms = ["-x {}={}", "-genv {}={}", "-genv {} {}", "-env {}={}", ",{}={}"]
    expected = {"OPSBUILD_PREFIX": shop.folder / "ops", "OPSBUILD_NO_JIT": "1", "OPSBUILD_CPU_ISA": "avx2"}
    for form, command in zip(forms, (shop.folder / "launched").read_text().splitlines(), strict=True):
        assert [name for name, value in expected.items() if form.format(name, value) not in command] == [], command
