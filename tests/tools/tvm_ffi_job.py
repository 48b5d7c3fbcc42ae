"""Calls tvm_ffi.cpp for the files beside it, and prints what each library computes: `tvm_ffi_job.py CALL...`"""

import os
import sys
from pathlib import Path

sys.modules["torch"] = None  # tvm-ffi imports it if it can, which takes most of a test's time
import tvm_ffi.cpp  # noqa: E402

del sys.modules["torch"]
os.environ["TVM_FFI_GPU_BACKEND"] = "cuda"  # or it asks torch
HERE = Path(__file__).parent
FLAGS = os.environ.get("JOB_FLAGS", "").split()


def arguments():
    return {
        "cpp_files": [str(HERE / "src/answer.cpp"), str(HERE / "more/part.cpp")],
        "extra_cflags": ["-include", str(HERE / "src/forced.h"), *FLAGS],
        "extra_include_paths": [str(HERE / "first"), str(HERE / "second")],
        "extra_ldflags": [f"-L{HERE}/first", f"-L{HERE}/second", "-lextra"],
        "build_directory": os.environ.get("JOB_FOLDER"),
    }


def load():
    return tvm_ffi.cpp.load("answer", **arguments()).answer()


def with_other_headers():
    return tvm_ffi.cpp.load(
        "answer", **{**arguments(), "extra_include_paths": [str(HERE / "a"), str(HERE / "b")]}
    ).answer()


def with_a_cubin():
    source = "int64_t same(int64_t x) { return x; }"
    cubins = {"code": os.environ["JOB_CUBIN"].encode()}
    return tvm_ffi.cpp.load_inline("same", cpp_sources=source, functions="same", embed_cubin=cubins).same(5)


def build():
    path = Path(tvm_ffi.cpp.build("answer", **arguments()))
    return path.name, tvm_ffi.load_module(str(path)).answer()


def inline():
    source = "#include <cassert>\nint64_t twice(int64_t x) { assert(x > 0); return 2 * x; }"
    return tvm_ffi.cpp.load_inline("twice", cpp_sources=source, functions="twice").twice(21)


def build_inline():
    source = "#include <cassert>\nint64_t twice(int64_t x) { assert(x > 0); return 2 * x; }"
    return tvm_ffi.load_module(tvm_ffi.cpp.build_inline("twice", cpp_sources=source, functions="twice")).twice(4)


def an_object():
    return Path(tvm_ffi.cpp.build("part", sources=str(HERE / "more/part.cpp"), output="part.o")).read_bytes()[:4]


def kernel():
    return tvm_ffi.cpp.load("kernel", cuda_files=str(HERE / "src/kernel.cu")).answer()


print(*(globals()[call]() for call in sys.argv[1:]), sep=";")
