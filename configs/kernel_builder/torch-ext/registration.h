// The header that the bindings of a kernel-builder project include, and that is not part of the project.
//
// torch's macros paste their first argument into names. These pass it through one more macro first, so that it can be
// TORCH_EXTENSION_NAME.
#pragma once

#include <Python.h>

#define OPSBUILD_PASTE(first, second) first##second
#define OPSBUILD_QUOTE(text) #text
#define CONCAT(first, second) OPSBUILD_PASTE(first, second)
#define STRINGIFY(text) OPSBUILD_QUOTE(text)

#define TORCH_LIBRARY_EXPAND(name, library) TORCH_LIBRARY(name, library)
#define TORCH_LIBRARY_IMPL_EXPAND(name, key, library) TORCH_LIBRARY_IMPL(name, key, library)
#define STABLE_TORCH_LIBRARY_EXPAND(name, library) STABLE_TORCH_LIBRARY(name, library)
#define STABLE_TORCH_LIBRARY_IMPL_EXPAND(name, key, library) STABLE_TORCH_LIBRARY_IMPL(name, key, library)

// Makes the library an empty Python module, so that importing it registers its operators.
#define REGISTER_EXTENSION(name)                                                                   \
  PyMODINIT_FUNC CONCAT(PyInit_, name)() {                                                         \
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, STRINGIFY(name), nullptr, 0, nullptr}; \
    return PyModule_Create(&definition);                                                           \
  }
