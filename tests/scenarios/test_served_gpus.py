"""A record and the last lines of `run` name only the GPUs that all of a library serves. The driver is a fake."""

import json

from gpu_code import gpu_code_of_library
from projects import Project
from workshop import KERNEL, TORCH

CALLS_THE_ARCHIVE = 'void launch(float*);\nextern "C" int answer() { launch(nullptr); return 42; }\n'
GROUPS = """[op.demo.cuda.group.general]\nsources = ["general.cu"]\narchs = {general}
[op.demo.cuda.group.hopper]\nsources = ["hopper.cu"]\narchs = {hopper}"""


def kernel_named(name):
    return f"__global__ void {name}() {{}}\n"


def with_groups(shop, general=("8.0", "9.0a"), hopper=("9.0a",)):
    files = {f"{name}.cu": kernel_named(name) for name in ("general", "hopper")}
    return shop.op(files=files, tables=GROUPS.format(general=list(general), hopper=list(hopper)))


def archive_with(shop, machine, *codes):
    source, archive = shop.write("archived.cu", KERNEL), shop.folder / "libarchived.a"
    flags = [f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in codes]
    shop.execute([machine["cuda"]["nvcc"], "-Xcompiler=-fPIC", "-lib", source, "-o", archive, *flags]).succeeded()
    return str(archive)


def status_on(shop, driver):
    return shop.row(env=driver)["status"]


def test_a_group_that_is_built_only_for_the_link_adds_no_gpu(shop, fake_driver):
    with_groups(shop).build("--arch", "8.0", cuda=True).succeeded()
    assert shop.row()["gpu_archs"] == ["8.0"] and status_on(shop, fake_driver("8.6")) == "ready"
    shop.expect_refused("mismatch", "no code for GPU 0", '--arch "8.0;9.0"', fake_driver("9.0"))

    # As an older release wrote the record: with all that any file has, and so under another name.
    file = shop.record_file()
    record = json.loads(file.read_text())
    del record["needs"]["ptx_only"]
    record["needs"]["gpu_archs"] = ["8.0", "9.0a"]
    file.rename(file.with_name(file.name[:-17] + "0" * 12 + ".json")).write_text(json.dumps(record))
    assert status_on(shop, fake_driver("8.0")) == "ready"
    shop.build("--arch", "8.0", cuda=True).succeeded("1 built")
    assert status_on(shop, fake_driver("9.0")) == "mismatch"
    shop.build("--arch", "8.0", cuda=True).succeeded("1 up to date")

    shop.build("--arch", "8.0;9.0", cuda=True).succeeded("1 built")
    assert [status_on(shop, fake_driver(gpu)) for gpu in ("8.0", "9.0", "10.0")] == ["ready", "ready", "mismatch"]
    # The same commands for other targets are another build.
    with_groups(shop, general=["8.0"]).build("--arch", "8.0", cuda=True).succeeded("1 built")
    assert shop.build("--arch", "8.0;9.0", "--json", cuda=True).json["ops"][0]["gpu_archs"] == ["8.0", "9.0a"]


def test_what_groups_mean_for_the_targets(shop):
    assert with_groups(shop, hopper=["8.9"]).plan("--arch", "8.0")["gpu_archs"] == ["8.0", "8.9"]
    with_groups(shop).build("--arch", "8.0;12.0", "--dry-run", cuda=True).succeeded("no code for GPU architecture 12.0")
    shop.build("demo", "--arch", "12.0", "--dry-run", cuda=True).failed("is written for", "--arch 8.0")
    tables = '[op.demo.cuda]\nsources = ["general.cu"]\n[op.demo.cuda.group.new]\nsources = ["hopper.cu"]\narchs = '
    assert shop.op(tables=tables + '["9.0a"]').plan("--arch", "8.0")["gpu_archs"] == ["8.0"]
    assert shop.plan("--arch", "8.0;9.0")["gpu_archs"] == ["8.0", "9.0+PTX", "9.0a"]
    assert shop.op(tables=tables + '["9.0a", "10.0a"]').plan("--arch", "9.0")["gpu_archs"] == ["9.0", "9.0a"]


def test_an_archive_counts_as_the_ops_own_files_do(shop, machine, fake_driver):
    tables = f'[op.demo.cuda]\nsources = ["own.cu"]\nlink_flags = ["{archive_with(shop, machine, "sm_80")}"]'
    shop.op(CALLS_THE_ARCHIVE, {"own.cu": kernel_named("own")}, tables)
    shop.build("--arch", "8.0;9.0", cuda=True).failed(["an archive", "architecture 9.0"], "build only for 8.0")
    shop.build(cuda=True, env={"TORCH_CUDA_ARCH_LIST": "8.0;9.0"}).succeeded()
    assert shop.row()["gpu_archs"] == ["8.0"] and status_on(shop, fake_driver("9.0")) == "mismatch"

    shop.run("remove", "demo").succeeded()
    archive_with(shop, machine, "compute_75")
    shop.build("--arch", "8.0;9.0", cuda=True).succeeded()
    shop.edit_record({"cuda": "13.2"})
    shop.expect_refused("mismatch", "only PTX for GPU 0", "--arch", fake_driver("8.0", version=13000))
    assert status_on(shop, fake_driver("8.0", version=13020)) == "ready"


def test_an_op_with_no_cuda_source_of_its_own(shop, machine, fake_driver):
    flags = [archive_with(shop, machine, "sm_80"), "-l:libcudart.so.13"]
    shop.op(CALLS_THE_ARCHIVE, link_flags=[*flags, *(f"-L{each}" for each in TORCH.parent.glob("nvidia/cu*/lib"))])
    shop.build().succeeded()
    shop.expect_refused("mismatch", "no code for GPU 0", "--arch", fake_driver("9.0"))
    assert status_on(shop, fake_driver("8.0")) == "ready"


def test_run_names_the_gpus_of_the_library_that_the_project_has_linked(shop, machine):
    extension = f"""[CUDAExtension("demo._C", ["module.cpp", "own.cu"], define_macros=[("ANSWER", "1")],
        extra_objects=[{archive_with(shop, machine, "sm_80")!r}])]"""
    project = Project(shop, extension, {"own.cu": kernel_named("own") + CALLS_THE_ARCHIVE})
    project.in_place("--arch", "8.0;9.0").succeeded("files compiled, for GPUs 8.0\n")


def test_code_for_link_time_optimisation_counts_as_the_device_link_has_made_it(shop):
    tables = '[op.demo.cuda]\nsources = ["own.cu"]\nnvcc_flags = ["-rdc=true", "-dlto"]'
    shop.op(files={"own.cu": KERNEL}, tables=tables).build("--arch", "8.0", cuda=True).succeeded()
    assert gpu_code_of_library(shop.library()) == ["compute_80", "lto_80", "sm_80"]
    needs = json.loads(shop.record_file().read_text())["needs"]
    assert (needs["gpu_archs"], needs["ptx_only"]) == (["8.0+PTX"], [])
