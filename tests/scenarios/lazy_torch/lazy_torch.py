"""Imports the installed torch in two halves, the second only when a program needs it.

The first half is torch's own __init__.py as far as `from torch._C import *`. It opens the real libraries, with the real
dispatcher, in a third of the time of the whole. That is enough for a load test and for the real
torch.utils.cpp_extension, given the few functions in `_stand_ins`. Any other name or submodule runs the whole import.

There are no tensors in Python until then. So a load test does not see an op change torch's default dtype or random
state, and an extension cannot return a tensor to a program that has used nothing else of torch. A test that needs these
is marked `real_torch`.
"""

import functools
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import SimpleNamespace

# These real modules work on top of the first half.
_EARLY_MODULES = (
    "torch._appdirs",
    "torch.monitor",
    "torch.utils._cpp_extension_versioner",
    "torch.utils._filelock",
    "torch.utils.cpp_extension",
)
_LAST_LINE = "\n    from torch._C import *  # noqa: F403\n\n\n"


def _stand_ins(torch):
    """For each module, what it offers before the second half has run."""
    native = torch._C
    state = SimpleNamespace(tolist=list)
    return {
        "torch": {
            "__version__": torch.__version__,
            "get_num_threads": native.get_num_threads,
            "is_grad_enabled": native.is_grad_enabled,
            "are_deterministic_algorithms_enabled": native._get_deterministic_algorithms,
            "get_default_dtype": lambda: None,
            "default_generator": SimpleNamespace(get_state=lambda: state),
        },
        "torch.backends": {},
        "torch.backends.mps": {"is_built": lambda: native._has_mps},
        "torch.cuda": {
            "_is_compiled": lambda: hasattr(native, "_cuda_getDeviceCount"),
            "is_available": lambda: getattr(native, "_cuda_getDeviceCount", int)() > 0,
            "is_initialized": lambda: False,
        },
        "torch.utils": {},
        "torch.xpu": {"_is_compiled": lambda: native._has_xpu},
    }


class Loader:
    """Takes the place of the loader of torch/__init__.py. A package that only calls itself torch is imported whole."""

    def __init__(self, real):
        self._real = real

    def __getattr__(self, name):
        return getattr(self._real, name)

    def exec_module(self, torch):
        torch.__spec__.loader = torch.__loader__ = self._real
        first, last_line, second = self._real.get_data(torch.__file__).decode().partition(_LAST_LINE)
        if not last_line:
            return self._real.exec_module(torch)
        names, before = vars(torch), set(vars(torch))
        exec(compile(first + last_line, torch.__file__, "exec"), names)
        __import__("torch.version")
        stand_ins = _stand_ins(torch)
        # Most of what torch._C exports would crash before the second half has set it up.
        hidden = {name: names.pop(name) for name in names.keys() - before if f"torch.{name}" not in sys.modules}

        def run_second_half():
            names.update(hidden)
            exec(compile("\n" * (first + last_line).count("\n") + second, torch.__file__, "exec"), names)

        sys.meta_path.insert(0, _SecondHalf(stand_ins, run_second_half))


class _SecondHalf:
    """Waits for a use of torch that the first half cannot answer, as a finder and as each module's `__getattr__`."""

    def __init__(self, stand_ins, run):
        self._run_code, self._has_begun = run, False
        self._modules, self._made, self._as_imported = {}, {}, {}
        for name, attributes in stand_ins.items():
            parent, _, child = name.rpartition(".")
            module = self._modules[name] = sys.modules.setdefault(name, type(sys)(name))
            if parent:
                module.__path__ = [f"{sys.modules[parent].__path__[0]}/{child}"]
                setattr(sys.modules[parent], child, module)
            if name == "torch.cuda":  # `opsbuild run --arch` wraps its functions, which a build then seldom calls
                attributes = {**self._deferred_functions(name), **attributes}
            self._made[name] = {**attributes, "__getattr__": functools.partial(self._attribute, name)}
            vars(module).update(self._made[name])
        self._as_made = {name: dict(vars(module)) for name, module in self._modules.items()}

    def _deferred_functions(self, module):
        def deferred(name):
            def call(*args, **kwargs):
                self._run()
                return self._as_imported[module][name](*args, **kwargs)

            return call

        with open(f"{self._modules[module].__path__[0]}/__init__.py", encoding="utf-8") as source:
            return {name: deferred(name) for name in re.findall(r"^def (\w+)\(", source.read(), re.MULTILINE)}

    def _attribute(self, module, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if f"{module}.{name}" in _EARLY_MODULES:
            __import__(f"{module}.{name}")
        else:
            self._run()
        return getattr(self._modules[module], name)

    def find_spec(self, name, path=None, target=None):
        if not self._has_begun:
            return ModuleSpec(name, self) if name.startswith("torch.") and name not in _EARLY_MODULES else None
        if name not in self._modules:
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader.create_module = lambda _: self._modules[name]  # the program may hold that object
        return spec

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        """Python takes whatever is in sys.modules afterwards as the result of the import."""
        del sys.modules[module.__name__]
        self._run()
        __import__(module.__name__)

    def _run(self):
        if self._has_begun:
            return
        self._has_begun = True
        # What the program or opsbuild's hook has set meanwhile must outlast the real modules' code.
        changes = {
            name: {key: value for key, value in vars(module).items() if self._as_made[name].get(key) is not value}
            for name, module in self._modules.items()
        }
        for name, module in self._modules.items():
            for key in self._made[name]:
                vars(module).pop(key, None)
            parent, _, child = name.rpartition(".")
            if parent:
                del sys.modules[name], vars(self._modules[parent])[child]
        self._run_code()
        for name, module in self._modules.items():
            __import__(name)
            self._as_imported[name] = dict(vars(module))
            vars(module).update(changes[name])
        sys.meta_path.remove(self)
