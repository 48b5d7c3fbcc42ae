#include "model/arch.hpp"

#include <fmt/format.h>

#include <map>
#include <tuple>

#include "model/gpu_code.hpp"
#include "support/error.hpp"
#include "support/version.hpp"

namespace opsbuild {

std::string Arch::capability() const {
  return fmt::format("{}.{}", number / 10, number % 10);
}

std::string Arch::text() const {
  return capability() + suffix + (ptx ? "+PTX" : "");
}

// This follows DEVICE_REQUIREMENT in torch/cuda/__init__.py.
bool Arch::cubin_runs_on(int gpu, std::string_view torch_cuda) const {
  static const std::vector<int> kEmbedded = {53, 62, 72, 87, 101};  // Jetsons, whose code runs on no other GPU
  const auto is_thor = [](int capability) { return capability == 101 || capability == 110; };  // it was renumbered
  if (suffix == "a") return gpu == number;
  if (is_thor(number) || is_thor(gpu)) return is_thor(number) && is_thor(gpu);
  const bool runs_others_code = (gpu == 72 || gpu == 87) && !older(torch_cuda, "13.2");
  if (has_item(kEmbedded, number) || (has_item(kEmbedded, gpu) && !runs_others_code)) return gpu == number;
  return gpu / 10 == number / 10 && gpu >= number;
}

bool is_usable_gpu(int gpu, const std::vector<int>& all_gpus, const Archs& torch_archs, std::string_view torch_cuda) {
  const auto has_code = [&](int capability) {
    return std::ranges::any_of(torch_archs, [&](const Arch& arch) {
      return arch.cubin_runs_on(capability, torch_cuda) || arch.ptx_runs_on(capability);
    });
  };
  return has_code(gpu) || std::ranges::none_of(all_gpus, has_code);
}

std::optional<Arch> parse_arch(std::string_view item) {
  std::string lower = lowercase(item);
  std::string_view rest = lower;
  Arch arch;
  arch.ptx = rest.ends_with("+ptx") || rest.starts_with("compute");
  if (rest.ends_with("+ptx")) rest.remove_suffix(4);
  for (const std::string_view prefix : {"sm_", "sm", "compute_"}) {
    if (!rest.starts_with(prefix)) continue;
    rest.remove_prefix(prefix.size());
    break;
  }
  if (rest.ends_with('a') || rest.ends_with('f')) {
    arch.suffix = rest.back();
    rest.remove_suffix(1);
  }
  std::string digits(rest);
  if (digits.size() > 2 && digits[digits.size() - 2] == '.') digits.erase(digits.size() - 2, 1);
  if (digits.size() < 2 || digits.size() > 3 || digits.find_first_not_of("0123456789") != std::string::npos) {
    return std::nullopt;
  }
  arch.number = std::stoi(digits);
  // The floor keeps "12" from being read as 1.2. The suffixes began with 9.0a and 10.0f.
  const int lowest = arch.suffix == "a" ? 90 : arch.suffix == "f" ? 100 : 30;
  if (arch.number < lowest) return std::nullopt;
  return arch;
}

Archs parse_arch_list(std::string_view list, std::string_view source) {
  static const std::map<std::string, std::string> kNamed = {
      {"kepler+tesla", "3.7"},     {"kepler", "3.5+PTX"},
      {"maxwell+tegra", "5.3"},    {"maxwell", "5.0 5.2+PTX"},
      {"pascal", "6.0 6.1+PTX"},   {"volta+tegra", "7.2"},
      {"volta", "7.0+PTX"},        {"turing", "7.5+PTX"},
      {"ampere+tegra", "8.7"},     {"ampere", "8.0 8.6+PTX"},
      {"ada", "8.9+PTX"},          {"hopper", "9.0+PTX"},
      {"blackwell+tegra", "11.0"}, {"blackwell", "10.0 10.3 12.0 12.1+PTX"},
      {"rubin", "10.7+PTX"}};
  const std::string advice = "list architectures like \"8.0;8.6;9.0a+PTX\", as sm_80, or by a name such as Ampere";
  Archs archs;
  for (const std::string& item : split(list, " \t\r\n;,:|/\"'[]")) {
    const std::string lower = lowercase(item);
    if (lower == "+ptx" && !archs.empty()) {
      archs.back().ptx = true;
      continue;
    }
    const auto named = kNamed.find(lower.ends_with("+ptx") ? lower.substr(0, lower.size() - 4) : lower);
    for (const std::string& spelling : named == kNamed.end() ? Strings{item} : split(named->second, " ")) {
      const std::optional<Arch> arch = parse_arch(spelling);
      if (!arch)
        throw usage_error(fmt::format("`{}` in {} is not a GPU architecture", item, source), advice,
                          Kind::arch_spelling);
      archs.push_back(*arch);
    }
    archs.back().ptx |= lower.ends_with("+ptx");
  }
  if (archs.empty())
    throw usage_error(fmt::format("{} lists no GPU architecture", source), advice, Kind::arch_spelling);
  return normalized(archs);
}

Archs normalized(Archs archs) {
  std::ranges::sort(archs, [](const Arch& a, const Arch& b) {
    return a.number != b.number ? a.number < b.number : a.suffix.compare(b.suffix) < 0;
  });
  Archs distinct;
  for (const Arch& arch : archs) {
    if (distinct.empty() ||
        std::tie(distinct.back().number, distinct.back().suffix) != std::tie(arch.number, arch.suffix)) {
      distinct.push_back(arch);
    }
    distinct.back().ptx |= arch.ptx;
  }
  return distinct;
}

Strings arch_texts(const Archs& archs) {
  Strings texts;
  for (const Arch& arch : archs) texts.push_back(arch.text());
  return texts;
}

Strings gencode_flags(const Archs& archs) {
  Strings flags;
  for (const GpuCode& code : codes_of(archs)) flags.push_back(code.flag());
  return flags;
}

}  // namespace opsbuild
