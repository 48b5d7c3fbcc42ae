"""Small setup.py projects, in the shapes of real ones. Their files include none of torch's slow headers."""

import os
import re
import sys
import zipfile

PIP = [sys.executable, "-m", "pip"]

# A Python module whose `answer()` returns ANSWER.
MODULE = """#include <Python.h>
#define TEXT_OF(name) #name
#define TEXT(name) TEXT_OF(name)
#define INIT_OF(name) PyInit_##name
#define INIT(name) INIT_OF(name)
extern "C" int given();
static PyObject* answer(PyObject*, PyObject*) { return Py_BuildValue("is", ANSWER, __FILE__); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, ""}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, TEXT(TORCH_EXTENSION_NAME), nullptr, -1, methods};
PyMODINIT_FUNC INIT(TORCH_EXTENSION_NAME)() { return PyModule_Create(&definition); }
"""
ONE_MODULE = '[CppExtension("demo._C", ["module.cpp"], define_macros=[("ANSWER", "42")])]'


class Project:
    def __init__(self, shop, extensions=ONE_MODULE, files=None, before="", builder="BuildExtension", name="project"):
        self.shop, self.folder = shop, shop.folder / name
        setup = f"""import os, setuptools, torch
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension
{before}
setuptools.setup(name="demo", version="1.0", packages=["demo"], ext_modules={extensions},
                 cmdclass=dict(build_ext={builder}))
"""
        for file, text in {"setup.py": setup, "demo/__init__.py": "", "module.cpp": MODULE, **(files or {})}.items():
            shop.write(self.folder / file, text)

    def run(self, *words, env=None, before=()):
        """`opsbuild run`, in the project's folder."""
        return self.shop.run("run", *words, env=env, before=[*before, "env", "-C", self.folder])

    def in_place(self, *options, **more):
        return self.run(*options, "--", sys.executable, "setup.py", "-q", "build_ext", "--inplace", **more)

    def elsewhere(self, *options, **more):
        """Builds into the folder `out`, as for a wheel."""
        return self.run(*options, "--", sys.executable, "setup.py", "-q", "build", "--build-lib", "out", **more)

    def wheel(self, *options, **more):
        return self.run(*options, "--", *PIP, "wheel", "--no-build-isolation", "--no-deps", "-w", "dist", ".", **more)

    def unpacked(self):
        (wheel,) = self.folder.glob("dist/*.whl")
        zipfile.ZipFile(wheel).extractall(self.folder / "unpacked")
        return self.folder / "unpacked"

    def answer(self, module="demo._C", folder=None):
        code = f"sys.path.insert(0, {os.fspath(folder or self.folder)!r})\nimport {module}\n{module}.answer()[0]"
        return self.shop.python(code, {"OPSBUILD_DISABLE": "1"})


def gpu_code_in(library):
    """The architectures of the machine code in a library, from what ptxas has noted in it."""
    return sorted({name.decode() for name in re.findall(rb"-arch (sm_[0-9]+[af]?) ", library.read_bytes())})
