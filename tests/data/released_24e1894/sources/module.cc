// A module of the limited API that declares what it uses, so that it loads in any Python that has a GIL.
#include <answer.h>

struct Definition {
  long references;
  void *type, *init, *index, *copy;
  const char *name, *doc;
  long size;
  void* rest[5];
};
extern "C" void* PyModule_Create2(Definition*, int);
extern "C" int PyModule_AddIntConstant(void*, const char*, long);

#define JOIN(a, b) a##b
#define INIT(name) JOIN(PyInit_, name)
extern "C" void* INIT(TORCH_EXTENSION_NAME)() {
  static Definition definition = {1, nullptr, nullptr, nullptr, nullptr, "module", nullptr, -1, {}};
  void* const module = PyModule_Create2(&definition, 3);
  PyModule_AddIntConstant(module, "answer", ANSWER);
  return module;
}
