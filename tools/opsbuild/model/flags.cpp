#include "model/flags.hpp"

#include <map>

namespace opsbuild {

std::optional<size_t> folder_in_flag(const std::string& flag, const std::string& previous) {
  for (const std::string_view option : {"-I", "-L", "-isystem", "-iquote", "-idirafter"}) {
    if (previous == option) return 0;
    // After -I, "-" is an option of its own, and "=" stands for the system's root.
    if (flag.starts_with(option) && flag.size() > option.size() && !has_text("-=", flag.substr(option.size(), 1))) {
      return option.size();
    }
  }
  return std::nullopt;
}

bool has_option(const Strings& flags, const Strings& spellings) {
  return std::ranges::any_of(flags, [&](const std::string& flag) {
    return std::ranges::any_of(spellings, [&](const std::string& spelling) { return flag.starts_with(spelling); });
  });
}

bool is_older_standard(const std::string& flag, int standard) {
  static const std::map<std::string, int> kYears = {{"98", 3},  {"03", 3},  {"0x", 11}, {"11", 11},
                                                    {"1y", 14}, {"14", 14}, {"1z", 17}, {"17", 17}};
  if (!flag.starts_with("-std=") && !flag.starts_with("--std=")) return false;
  const auto year = kYears.find(flag.substr(flag.rfind("++") + 2));
  return year != kYears.end() && year->second < standard;
}

bool makes_relocatable_device_code(const Strings& nvcc_flags) {
  const std::string words = " " + replace_all(join(nvcc_flags, " "), "=", " ") + " ";
  return std::ranges::any_of(Strings{" -dc ", " --device-c ", " -rdc true ", " --relocatable-device-code true "},
                             [&](const std::string& flag) { return has_text(words, flag); });
}

}  // namespace opsbuild
