"""Rewrites the bundled manifest so that a host compiler builds each op's CUDA sources against the emulator."""

import json
from pathlib import Path

import tomllib

HERE = Path(__file__).resolve().parent
BUNDLED = HERE.parents[1] / "configs" / "ops.toml"


def _absolute(path):
    return (BUNDLED.parent / path).resolve()


def _host_source(path, folder):
    source = _absolute(path)
    if source.name == "gpu.cpp":
        return HERE / "emulated_gpu.cpp"
    if source.suffix != ".cu":
        return source
    wrapper = folder / f"{source.stem}.cpp"
    wrapper.write_text(f'#include "{source}"\n')
    return wrapper


def write_manifest(folder):
    bundled = tomllib.loads(BUNDLED.read_text())
    defaults = bundled["defaults"]
    lines = ["schema = 1"]
    for name, op in bundled["op"].items():
        if "cuda" not in op:
            continue
        sources = defaults["sources"] + op["sources"] + op["cuda"]["sources"]
        table = {
            **{key: op[key] for key in ("version", "abi", "runtime_dispatch")},
            "on_load": _absolute(op["on_load"]),
            "sources": [_host_source(path, folder) for path in sources] + [HERE / "emulator.cpp"],
            "include_dirs": [HERE / "include", *map(_absolute, defaults["include_dirs"])],
            "defines": [*defaults["defines"], "USE_CUDA"],
            # The sanitizer traps on a misaligned 16-byte access.
            "cxx_flags": [*defaults["cxx_flags"], "-O0", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"],
            "libraries": ["boost_context"],
        }
        lines += [f"[op.{name}]", *(f"{key} = {json.dumps(value, default=str)}" for key, value in table.items())]
        # Only the kernels run for long enough to repay optimising.
        kernels = [_host_source(path, folder) for path in sources if path.endswith(".cu")] + [HERE / "emulator.cpp"]
        lines += [f"[op.{name}.group.kernels]", f"sources = {json.dumps(kernels, default=str)}", 'cxx_flags = ["-O1"]']
    manifest = folder / "emulated.toml"
    manifest.write_text("\n".join(lines) + "\n")
    return manifest
