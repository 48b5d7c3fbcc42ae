"""Takes a Triton kernel through Inductor's caches as a graph for a GPU does, up to its launch. It needs no GPU.

The kernel, its bundle, the key and the caches are the real ones. The graph around them is only a namespace.
"""

import json
import os
import pickle
import types

import torch
from torch._inductor import codecache
from torch._inductor.async_compile import CompiledTritonKernels
from torch._inductor.runtime import triton_helpers
from torch._inductor.triton_bundler import TritonBundler

KERNEL = """
import triton
import triton.language as tl
from torch._inductor.runtime import triton_helpers, triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties

@triton_heuristics.pointwise(
    size_hints={"x": 1 << 20},
    filename=__file__,
    triton_meta={
        "signature": {"x": "*fp32", "xnumel": "i32", "XBLOCK": "constexpr"},
        "device": DeviceProperties(
            type="cuda", index=0, multi_processor_count=132, cc=90, major=9, regs_per_multiprocessor=65536,
            max_threads_per_multi_processor=2048, warp_size=32),
        "constants": {},
        "configs": [{}],
    },
    inductor_meta={"grid_type": "Grid1D", "kernel_name": "relu", "autotune_hints": set(), "mutated_arg_names": ["x"]},
)
@triton.jit
def relu(x, xnumel, XBLOCK: tl.constexpr):
    index = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    tl.store(x + index, triton_helpers.maximum(tl.load(x + index, index < xnumel), 0.0), index < xnumel)
"""


def compile_and_tune(key):
    triton_helpers.set_driver_to_gpu = lambda: None  # compiling for a named GPU needs no driver
    TritonBundler.begin_compile()
    kernel = codecache.PyCodeCache.load(KERNEL).relu
    kernel.precompile(warm_cache_only=True)
    TritonBundler.put_static_autotuner(CompiledTritonKernels.key(KERNEL), kernel)
    code = f"# kernel path: {kernel.filename}\n# Original path: {os.path.abspath(__file__)}:1\n"
    graph = types.SimpleNamespace(source_code=code, guards_expr=None, bundle=TritonBundler.collect()[0])
    codecache.FxGraphCache._write_to_local_cache(key, pickle.dumps(graph))
    kernel.save_cache_hook(kernel.compile_results[-1].config, 0)
    return {"choices": len(kernel.compile_results), "best": str(kernel.compile_results[-1].config)}


def load(graph):
    TritonBundler.read_and_emit(graph.bundle)
    kernel = CompiledTritonKernels.get(KERNEL).static_autotuner
    kernel.recheck_autotune_cache(reload_kernel_from_src=None)
    (result,) = kernel.compile_results
    with open(result.kernel.cubin_path, "rb") as cubin:
        assert cubin.read(4) == b"\x7fELF"
    return {"best": str(result.config), "files": [kernel.filename, kernel.save_cache_hook.__self__.local_cache[1]]}


torch.set_num_threads(int(os.environ.get("THREADS", "2")))
key, _ = codecache.compiled_fx_graph_hash(torch.fx.symbolic_trace(lambda x: x), [torch.ones(1)], {}, [])
graph, _, _ = codecache.FxGraphCache.find_guarded_entry(key, True, None, None, [])
print(json.dumps(load(graph) if graph else compile_and_tune(key)))
