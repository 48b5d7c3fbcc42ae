#include "machine/driver_stub.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "machine/compiler.hpp"
#include "support/hash.hpp"

namespace opsbuild {
namespace {

// Macros add these endings for code that has one default stream for each thread.
std::string stub_source(const std::string& header) {
  constexpr int kStubLibraryError = 34;
  std::set<std::string> names;
  for (const std::string& word : split(header, " \t\r\n(),;*")) {
    const auto is_in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    if (!word.starts_with("cu") || std::isupper(word[2]) == 0 || !std::ranges::all_of(word, is_in_name)) continue;
    for (const char* ending : {"", "_ptds", "_ptsz"}) names.insert(word + ending);
  }
  std::string source = fmt::format("extern \"C\" int stub() {{ return {}; }}\n", kStubLibraryError);
  for (const std::string& name : names)
    source += fmt::format("extern \"C\" int {}() __attribute__((alias(\"stub\")));\n", name);
  return source;
}

}  // namespace

fs::path driver_stub(const Machine& machine, const fs::path& build_dir) {
  for (const fs::path& folder : machine.toolkit.library_dirs) {
    if (is_file(folder / "stubs/libcuda.so")) return folder / "stubs/libcuda.so";
  }
  std::string header;
  for (const fs::path& folder : machine.toolkit.include_dirs) header += try_read_file(folder / "cuda.h").value_or("");
  if (header.empty() || machine.compiler.problem) return {};

  // `build_dir` may be the shared temporary folder, where another user's file must not be taken.
  const std::string key = hash_words({header, machine.compiler.identity, std::to_string(getuid())});
  fs::path stub = build_dir / ("opsbuild-driver-" + key.substr(0, 16)) / "libcuda.so";
  struct stat status {};
  if (stat(stub.c_str(), &status) == 0 && status.st_uid == getuid()) return stub;
  const ScratchFolder scratch(build_dir);
  if (!compile_driver_stub(header, machine.compiler, scratch.path() / "stub.so")) return {};
  replace_file(stub, read_file(scratch.path() / "stub.so"));
  return stub;
}

bool compile_driver_stub(const std::string& header, const Compiler& compiler, const fs::path& file) {
  write_file(file.parent_path() / "stub.cpp", stub_source(header));
  Strings argv = compiler_argv(compiler);
  append(argv, {"-shared", "-fPIC", "-nostdlib", fmt::format("-Wl,-soname,{}", kDriverLibrary), "stub.cpp", "-o",
                file.filename()});
  return run(compiler_command(argv, file.parent_path())).ok();
}

}  // namespace opsbuild
