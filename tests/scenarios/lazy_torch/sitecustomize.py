"""With this folder on PYTHONPATH, `import torch` does only as much as a build needs. lazy_torch.py says how."""

import sys
from importlib.machinery import PathFinder


class _Finder:
    def find_spec(self, name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name == "torch" else None
        if spec and spec.loader:
            spec.loader = __import__("lazy_torch").Loader(spec.loader)
        return spec


sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())
