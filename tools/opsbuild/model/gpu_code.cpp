#include "model/gpu_code.hpp"

#include <fmt/format.h>

#include <map>

namespace opsbuild {
namespace {

constexpr std::string_view kValueSeparators = "=,[]\\\"' ";

std::optional<Arch> arch_named(const std::string& name) {
  return has_text(name, "_") ? parse_arch(name.substr(name.find('_') + 1)) : std::nullopt;
}

void add_gpu_code(const std::string& source, const std::string& name, GpuCodes& codes) {
  if (arch_named(source) && arch_named(name)) append_new(codes, {"compute" + source.substr(source.find('_')), name});
}

// `arch=` and `code=` may stand in either order.
void add_pair(const std::string& value, GpuCodes& codes) {
  std::map<std::string, Strings> values;
  std::string key;
  for (const std::string& word : split(value, kValueSeparators)) {
    if (word == "arch" || word == "code") {
      key = word;
    } else {
      values[key].push_back(word);
    }
  }
  for (const std::string& name : values["code"]) add_gpu_code(join(values["arch"], ","), name, codes);
}

// `-arch=sm_90a` alone stands for that machine code, its PTX, and the PTX of plain 9.0.
void add_shorthand(const std::string& name, bool is_for_link_time, GpuCodes& codes) {
  const std::optional<Arch> arch = arch_named(name);
  if (!arch) return;
  const std::string number = name.substr(name.find('_'));
  add_gpu_code(name, is_for_link_time && name.starts_with("sm") ? "lto" + number : name, codes);
  if (name.starts_with("lto")) return;
  for (const std::string& ptx : {"compute" + number, fmt::format("compute_{}", arch->number)})
    add_gpu_code(ptx, ptx, codes);
}

}  // namespace

CodeForm GpuCode::form() const {
  return name.starts_with("compute") ? CodeForm::ptx
         : name.starts_with("lto")   ? CodeForm::link_time
                                     : CodeForm::machine;
}

Arch GpuCode::arch() const {
  Arch own = arch_named(name).value_or(Arch());
  const Arch from = arch_named(source).value_or(Arch());
  if (own.suffix.empty()) own.suffix = from.suffix;
  return own;
}

GpuCodes codes_in(const Invocation& nvcc) {
  GpuCodes codes;
  for (const std::string& pair : nvcc.values(Role::gpu_pair)) add_pair(pair, codes);
  const std::string source = nvcc.last(Role::gpu_source).value_or("");
  const Strings names = split(join(nvcc.values(Role::gpu_code), ","), kValueSeparators);
  for (const std::string& name : names) add_gpu_code(source, name, codes);
  if (names.empty()) add_shorthand(source, nvcc.has(Role::link_time_code) && !nvcc.has(Role::device_link), codes);
  return codes;
}

std::string arch_keyword(const Invocation& nvcc) {
  const std::string source = nvcc.last(Role::gpu_source).value_or("");
  return has_text(source, "_") ? "" : source;
}

Archs archs_in(const Invocation& nvcc) {
  Archs archs;
  for (const GpuCode& code : codes_in(nvcc)) {
    archs.push_back(code.arch());
    archs.back().ptx = code.form() == CodeForm::ptx && code.arch().suffix.empty();
  }
  return normalized(archs);
}

GpuCodes codes_of(const Archs& archs, CodeForm form) {
  GpuCodes codes;
  for (const Arch& arch : archs) {
    const std::string plain = fmt::format("compute_{}", arch.number);
    const char* kind = form == CodeForm::link_time ? "lto" : "sm";
    append_new(codes, {plain + arch.suffix, fmt::format("{}_{}{}", kind, arch.number, arch.suffix)});
    if (arch.ptx) append_new(codes, {plain, plain});
  }
  return codes;
}

}  // namespace opsbuild
