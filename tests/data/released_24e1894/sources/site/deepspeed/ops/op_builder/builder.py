from pathlib import Path


class OpBuilder:
    def __init__(self, name):
        self.name = name

    def simd_width(self):
        return ""

    def load(self, verbose=False):
        return self.jit_load(verbose)

    def jit_load(self, verbose=False):
        from torch.utils.cpp_extension import load

        folder = Path(__file__).parents[1] / "csrc"
        return load(name=self.name, sources=[str(folder / "tiny.cc")], extra_include_paths=[str(folder)])
