// Compiled into a DeepSpeed op, such as gds, that calls NVIDIA's driver only to name an error. Linked with libcuda, the
// op could be neither built nor load-tested where there is no driver, as in an image build.
#include <dlfcn.h>

extern "C" __attribute__((visibility("hidden"))) int cuGetErrorName(int error, const char** name) {
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* const function = driver == nullptr ? nullptr : dlsym(driver, "cuGetErrorName");
  if (function != nullptr) return reinterpret_cast<decltype(&cuGetErrorName)>(function)(error, name);
  constexpr int kNotInitialized = 3;
  *name = "no NVIDIA driver";
  return kNotInitialized;
}
