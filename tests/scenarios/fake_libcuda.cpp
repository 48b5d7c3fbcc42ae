// Plays the NVIDIA driver. FAKE_CUDA_GPUS lists capabilities ("8.0 9.0"), FAKE_CUDA_VERSION is the driver's, and
// FAKE_CUDA_INIT is what cuInit does: an error code, "hang" or "crash".
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

namespace {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::vector<std::string> gpus() {
  std::vector<std::string> capabilities;
  std::istringstream list(setting("FAKE_CUDA_GPUS"));
  for (std::string item; list >> item;) capabilities.push_back(item);
  return capabilities;
}

}  // namespace

extern "C" {

int cuDriverGetVersion(int* version) {
  *version = std::stoi(setting("FAKE_CUDA_VERSION"));
  return setting("FAKE_CUDA_INIT") == "34" ? 34 : 0;  // the toolkit's stub fails even here
}

int cuInit(unsigned /*flags*/) {
  const std::string behaviour = setting("FAKE_CUDA_INIT");
  if (behaviour == "hang") sleep(600);
  if (behaviour == "crash") std::raise(SIGSEGV);
  return behaviour == "0" && gpus().empty() ? 100 : std::stoi(behaviour);
}

int cuGetErrorName(int error, const char** name) {
  *name = error == 100 ? "CUDA_ERROR_NO_DEVICE" : nullptr;
  return *name == nullptr ? 1 : 0;
}

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(gpus().size());
  return 0;
}

int cuDeviceGet(int* device, int index) {
  *device = index;
  return 0;
}

int cuDeviceGetName(char* name, int size, int device) {
  std::snprintf(name, size, "Fake GPU %d", device);
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const std::string capability = gpus().at(device);
  *value = attribute == 75 ? std::stoi(capability) : capability.back() - '0';
  return 0;
}
}
