// Plays a driver with one GPU of capability 9.0, far enough for Triton to load kernels and launch them. Nothing runs:
// each launch prints its number of threads. FAKE_GPU_MODEL is the GPU's name, and FAKE_MAX_THREADS its limit for a block.
#include <stdio.h>
#include <stdlib.h>

static const char* setting(const char* name, const char* otherwise) {
  return getenv(name) ? getenv(name) : otherwise;
}

static int answer(int* place, int value) {
  *place = value;
  return 0;
}

int cuDriverGetVersion(int* version) {
  return answer(version, 13090);
}

int cuDeviceGetCount(int* count) {
  return answer(count, 1);
}

int cuDeviceGet(int* device, int index) {
  return answer(device, index);
}

int cuDeviceGetName(char* name, int size, int device) {
  return snprintf(name, size, "%s", setting("FAKE_GPU_MODEL", "Fake GPU")) < 0 || device != 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return answer(value, attribute == 75 ? 9 : attribute == 76 ? 0 : 48 << 10) || device != 0;
}

int cuFuncGetAttribute(int* value, int attribute, void* function) {
  return answer(value, attribute == 0 ? atoi(setting("FAKE_MAX_THREADS", "1024")) : 0) || !function;
}

int cuModuleLoadData(const void** module, const char* image) {
  *module = image;
  return image[1] != 'E' || image[2] != 'L' || image[3] != 'F';
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
  *function = module;
  return !name;
}

int cuLaunchKernelEx(const unsigned* grid_and_block) {
  printf("launch %u\n", grid_and_block[3]);
  return fflush(stdout);
}
