#include "machine/driver.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <array>

#include "machine/child_result.hpp"
#include "support/console.hpp"
#include "support/installation.hpp"
#include "support/process.hpp"

namespace opsbuild {
namespace {

constexpr int kNoDevice = 100;
constexpr int kSymbolNotFound = 500;

template <typename... Arguments>
int call_driver(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function == nullptr ? kSymbolNotFound : function(arguments...);
}

int list_gpus(void* library, Json& gpus) {
  constexpr int kMajorAttribute = 75;
  constexpr int kMinorAttribute = 76;
  int count = 0;
  int code = call_driver(library, "cuInit", 0U);
  if (code == 0) code = call_driver(library, "cuDeviceGetCount", &count);
  for (int index = 0; code == 0 && index < count; ++index) {
    int device = 0, major = 0, minor = 0;
    std::array<char, 256> name{};
    code = call_driver(library, "cuDeviceGet", &device, index);
    if (code == 0) code = call_driver(library, "cuDeviceGetName", name.data(), int{name.size() - 1}, device);
    if (code == 0) code = call_driver(library, "cuDeviceGetAttribute", &major, kMajorAttribute, device);
    if (code == 0) code = call_driver(library, "cuDeviceGetAttribute", &minor, kMinorAttribute, device);
    gpus.push_back({{"name", name.data()}, {"capability", 10 * major + minor}});
  }
  return code;
}

Problem driver_problem(int code, const std::string& library) {
  static const std::map<int, Problem> kKnown = {
      {34, {"it is the toolkit's stub library", "take its `stubs` folder off LD_LIBRARY_PATH"}},
      {802, {"the system is not ready", "start nvidia-fabricmanager, at the driver's own version"}},
      {803,
       {"it and the kernel module are of different versions",
        "reboot after a driver upgrade; in a container, take the `compat` folder off the library path"}},
      {804,
       {"it is a forward-compatibility library, which this GPU does not support",
        "remove the cuda-compat package, or take its `compat` folder off the library path"}}};
  const Problem meaning = kKnown.contains(code) ? kKnown.at(code) : Problem{"no GPU can be used", "see `nvidia-smi`"};
  return {fmt::format("the driver {} returned error {}: {}", library, code, meaning.cause), meaning.fix,
          Kind::driver_unusable};
}

}  // namespace

int print_driver() {
  void* const library = dlopen("libcuda.so.1", RTLD_LAZY);
  link_map* map = nullptr;
  if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, &map) != 0) return 0;
  Json result = {{"library", map->l_name}};
  print_data(result_line(result));  // so that a hang or a crash can still name the file
  int version = 0;
  Json gpus = Json::array();
  const int code = call_driver(library, "cuDriverGetVersion", &version);
  result["code"] = code != 0 ? code : list_gpus(library, gpus);
  result["version"] = version;
  result["gpus"] = gpus;
  print_data(result_line(result));
  return 0;
}

Driver probe_driver() {
  const Outcome outcome = run({{own_program(), "__driver"}});
  const Json result = find_result(outcome.output).value_or(Json::object());
  Driver driver;
  driver.library = result.value("library", "");
  if (!result.contains("code")) {
    if (outcome.ok()) return driver;
    driver.problem = {
        fmt::format("asking the driver {} for its GPUs {}", result.value("library", "libcuda.so.1"), outcome.ending()),
        "see `nvidia-smi` and `dmesg`; if it is only slow, raise OPSBUILD_PROBE_TIMEOUT", Kind::driver_unusable};
    return driver;
  }
  const int code = result["code"];
  const int version = result["version"];
  if (version > 0) driver.cuda = fmt::format("{}.{}", version / 1000, version % 1000 / 10);
  if (code != 0 && code != kNoDevice) driver.problem = driver_problem(code, driver.library);
  if (code != 0) return driver;
  for (const Json& gpu : result["gpus"]) driver.gpus.push_back({gpu["name"], gpu["capability"]});
  return driver;
}

}  // namespace opsbuild
