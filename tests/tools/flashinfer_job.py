"""Loads FlashInfer modules, and prints what each does: `flashinfer_job.py CASE...`

`tiny` is a module of the kind that FlashInfer generates, but compiles in two seconds. It runs on the CPU.
"""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

from flashinfer.jit import core, env
from flashinfer.jit.utils import write_if_different

SOURCE = """#include <flashinfer/exception.h>
#include <tvm/ffi/c_api.h>
#include "config.inc"
#undef NDEBUG
#include <assert.h>
__global__ void fill(float* x) { assert(x); *x = 1; }
extern "C" int __tvm_ffi_answer(void*, const TVMFFIAny*, int32_t count, TVMFFIAny* result) {
  FLASHINFER_CHECK(count == 0, "it takes no arguments");
  *result = {};
  result->type_index = kTVMFFIInt;
  result->v_int64 = ANSWER;
  return 0;
}
"""


def tiny(config="#define ANSWER 42", name="tiny_dtype_q_f16", **options):
    folder = env.FLASHINFER_GEN_SRC_DIR / name
    folder.mkdir(parents=True, exist_ok=True)
    write_if_different(folder / "tiny.cu", SOURCE)
    write_if_different(folder / "config.inc", config)
    return core.gen_jit_spec(name, [folder / "tiny.cu"], **options)


def load():
    return tiny().build_and_load().answer()


def edited():
    return tiny("#define ANSWER 43").build_and_load().answer()


def other_types():
    return tiny("#define ANSWER 43", "tiny_dtype_q_bf16").build_and_load().answer()


def flagged():
    return tiny(extra_cuda_cflags=["-DOTHER"]).build_and_load().answer()


def device_linked():
    spec = tiny(name="linked", extra_cuda_cflags=["-rdc=true"], needs_device_linking=True)
    return spec.build_and_load().answer()


def unlinkable():
    return tiny(extra_ldflags=["-labsent"]).build_and_load().answer()


def asked_about():
    spec = tiny()
    return spec.is_compiled, Path(os.environ["OPSBUILD_PREFIX"]) in spec.get_library_path().parents


def in_steps():
    spec = tiny()
    core.build_jit_specs([spec])
    spec.build(False)
    return spec.load(spec.jit_library_path).answer()


def as_h100s_moe():
    return tiny(name="fused_moe_90_h100_prebuilt_d").build_and_load().answer()


def moe_on_an_h100():
    """The name of the module that FlashInfer would take there."""
    import torch
    from flashinfer.jit import fused_moe

    torch.cuda.current_device = lambda: 0
    h100 = SimpleNamespace(major=9, name="NVIDIA H100 80GB HBM3", multi_processor_count=132)
    torch.cuda.get_device_properties = lambda _: h100
    fused_moe.gen_cutlass_fused_moe_module = lambda *args, **kwargs: [*args, *kwargs.values()]
    return [word for word in fused_moe.gen_cutlass_fused_moe_sm90_module() if str(word).startswith("fused_moe")]


def real():
    from flashinfer.jit.activation import gen_act_and_mul_module
    from flashinfer.jit.cascade import gen_cascade_module

    modules = gen_act_and_mul_module("silu").build_and_load(), gen_cascade_module().build_and_load()
    return callable(modules[0].silu_and_mul) and callable(modules[1].merge_state)


def outcome(case):
    """`NAME=VALUE` sets a variable for the cases after it. A name with `?` may fail."""
    if "=" in case:
        os.environ.update([case.split("=", 1)])
        return "set"
    try:
        return globals()[case.rstrip("?")]()
    except RuntimeError as error:
        if not case.endswith("?"):
            raise
        return f"{type(error).__name__}: {error}"


print(*map(outcome, sys.argv[1:]), sep=";;", end="")
