from pathlib import Path

from torch.utils.cpp_extension import load

here = Path(__file__).absolute().parent
print(load("live", [str(here / "module.cc")], ["-O1", "-DLIVE"], extra_include_paths=[str(here / "include")]).answer)
