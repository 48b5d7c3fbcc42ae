#include "diagnose/load.hpp"

#include <fmt/format.h>

#include <array>
#include <cstring>

#include "diagnose/compile.hpp"
#include "support/dependencies.hpp"

namespace opsbuild {
namespace {

bool shows_other_string_abi(const std::string& symbol, const Linkage& linkage, const Torch& torch) {
  if (!linkage.other_spelling.contains(symbol)) return false;
  const std::string& theirs = linkage.other_spelling.at(symbol);
  if (torch.cxx11_abi) return has_text(theirs, "cxx11") && (uses_old_string(symbol) || has_text(theirs, "B5cxx11"));
  return has_text(symbol, "cxx11") && !has_text(theirs, "cxx11");
}

std::string expected_provider(const std::string& symbol) {
  const std::string plain = demangle(symbol);
  if (has_text(plain, "c10::cuda::")) return "libc10_cuda.so";
  if (has_text(plain, "at::cuda::") || has_text(plain, "_cuda_")) return "libtorch_cuda.so";
  if (has_text(plain, "pybind11::") || plain.starts_with("THP")) return "libtorch_python.so";
  return plain.starts_with("c10::") ? "libc10.so" : "libtorch_cpu.so";
}

// The symbol of the same function with other parameters, or with the other of C's and C++'s linkage.
std::optional<std::string> other_form(const std::string& symbol, const Elf& elf) {
  const auto whole_name = [](const std::string& mangled) { return split(demangle(mangled), "([").at(0); };
  for (const std::string& own : elf.defined) {
    if (has_text(own, unqualified_name(symbol)) && whole_name(own) == whole_name(symbol)) return own;
  }
  return std::nullopt;
}

// A library that the op links may have the function with other parameters. `needs` is the start of the cause.
std::optional<Finding> other_form_in(const fs::path& library, const std::string& symbol, const std::string& needs) {
  const auto other = other_form(symbol, try_read_elf(library, Symbols::read).value_or(Elf()));
  if (!other) return std::nullopt;
  const std::string cause =
      fmt::format("{}, but {}{} has `{}`", needs, library.string(), why_opened(library), demangle(*other));
  if (has_text(*other, "cxx11") == has_text(symbol, "cxx11"))
    return Finding{cause, "use the headers and the library of one release", Kind::underlinked};
  return Finding{cause + ": that library is built with another std::string than torch",
                 fmt::format("build that library with -D_GLIBCXX_USE_CXX11_ABI={:d}, and the same C++ library",
                             has_text(symbol, "cxx11")),
                 Kind::cxx11_abi};
}

Finding explain_missing_symbols(const LoadFailure& failure, const Platform& platform) {
  const Linkage& linkage = failure.linkage;
  const Strings& missing = linkage.missing_symbols;
  const auto needs = [&](const std::string& symbol) {
    return fmt::format("it needs `{}`{}", demangle(symbol),
                       missing.size() > 1 ? fmt::format(" (one of {} missing symbols)", missing.size()) : "");
  };
  for (const std::string& symbol : missing) {
    if (!shows_other_string_abi(symbol, linkage, platform.torch)) continue;
    const int wanted = platform.torch.cxx11_abi ? 1 : 0;
    return {fmt::format("it was compiled with _GLIBCXX_USE_CXX11_ABI={} and torch with {}: {}, which torch has only "
                        "for the other std::string",
                        1 - wanted, wanted, needs(symbol)),
            failure.origin ? "remove _GLIBCXX_USE_CXX11_ABI from its flags, and from CXXFLAGS"
                           : fmt::format("build it again with -D_GLIBCXX_USE_CXX11_ABI={}", wanted),
            Kind::cxx11_abi};
  }

  const std::string& symbol = missing.front();
  if (failure.origin && failure.origin->defined_by == DefinedBy::package) {
    const std::string& package = failure.origin->package;
    return {fmt::format("{}, which is in nothing that {}'s builder names", needs(symbol), package),
            fmt::format("change the version of {} or of torch, or name only the ops that you use", package),
            Kind::underlinked};
  }
  if (linkage.unlinked_provider.contains(symbol)) {
    const std::string provider = linkage.unlinked_provider.at(symbol).filename();
    const std::string name = search("^lib([^.]+)", provider).value_or(Strings{"", provider})[1];
    return {fmt::format("{}, which is in {}, but it is not linked with that", needs(symbol), provider),
            Fix(Action::add_library, {name}), Kind::underlinked};
  }
  if (is_python_symbol(symbol)) {
    return {fmt::format("{}, which this Python ({}) does not have", needs(symbol),
                        platform.python.version.empty() ? "none" : platform.python.version),
            "build it again with the Python that will load it", Kind::python_mismatch};
  }
  if (!failure.origin && (is_torch_cxx_symbol(symbol) || has_text(symbol, "torch_"))) {
    const auto other = linkage.other_spelling.find(symbol);
    return {fmt::format("it was built for another torch: {}, which {} of torch {} does not have{}", needs(symbol),
                        expected_provider(symbol), platform.torch.version,
                        other == linkage.other_spelling.end() ? "" : "; that has `" + demangle(other->second) + "`"),
            "build it again with this torch, or install the torch that it was built for", Kind::foreign_library};
  }
  for (const auto& [name, file] : is_torch_cxx_symbol(symbol) ? decltype(linkage.needed)() : linkage.needed) {
    if (platform.runtimes.libraries.contains(name)) continue;
    if (std::optional<Finding> other = other_form_in(file, symbol, needs(symbol))) return *other;
  }
  if (const auto own = is_torch_cxx_symbol(symbol) ? std::nullopt : other_form(symbol, failure.elf)) {
    return {fmt::format("{}, but defines `{}`", needs(symbol), demangle(*own)),
            "make the declaration and the definition agree, also in extern \"C\"", Kind::underlinked};
  }
  if (is_torch_cxx_symbol(symbol)) {
    const auto other = linkage.other_spelling.find(symbol);
    return {fmt::format("{}, which torch {} does not export, though a header declares it", needs(symbol),
                        platform.torch.version),
            other == linkage.other_spelling.end()
                ? "call a public function of torch's in its place, or compile a definition of it into the op"
                : fmt::format("call a form that torch does export, such as `{}`", demangle(other->second)),
            Kind::underlinked};
  }
  return {needs(symbol) + ", which none of its sources or loaded libraries defines", Action::add_definition,
          Kind::underlinked};
}

// The lines that follow the first of a C++ exception's message, up to its stack trace.
std::string details_of_exception(const std::string& output) {
  const size_t start = output.find("what():");
  Strings lines = start == std::string::npos ? Strings() : split(output.substr(start), "\n");
  constexpr size_t kShownLines = 8;
  std::string details;
  for (size_t i = 1; i + 1 < lines.size() && i <= kShownLines && !search("^(Exception raised|frame #)", lines[i]);
       ++i) {
    details += "\n  " + replace_all(lines[i].substr(0, 300), "opsbuild.src/", "");
  }
  return details;
}

}  // namespace

bool is_torch_cxx_symbol(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return false;
  const size_t name = symbol.find_first_of("123456789");  // past the letters for nested, const, vtable, typeinfo
  if (name > 6) return false;
  const auto in_namespace = [&](const char* space) { return symbol.compare(name, std::strlen(space), space) == 0; };
  return std::ranges::any_of(std::array{"3c10", "2at", "5torch", "6caffe2"}, in_namespace);
}

bool uses_old_string(const std::string& symbol) {
  return has_text(demangle(symbol), "std::string") || has_text(demangle(symbol), "std::basic_string");
}

bool is_python_symbol(const std::string& symbol) {
  return symbol.starts_with("Py") || symbol.starts_with("_Py");
}

Strings python_modules(const Elf& elf) {
  Strings modules;
  for (const std::string& symbol : elf.defined) {
    if (symbol.starts_with("PyInit_")) modules.push_back(symbol.substr(7));
  }
  return modules;
}

Guess explain_load_failure(const LoadFailure& failure, const Platform& platform) {
  Facts facts = platform_facts(platform);
  const auto opened = search("(/[^:]+): version .* not found", failure.output);
  facts["why_opened"] = opened ? why_opened((*opened)[1]) : "";
  facts["details"] = details_of_exception(failure.output);
  const Strings modules = python_modules(failure.elf);
  facts["library_mount"] = mount_point(failure.library);
  facts["modules"] = modules.empty() ? "none" : "`" + modules.front() + "`";
  if (has_text(failure.output, "opsbuild: running its exit handlers")) {
    return {{fmt::format("it loads, but the code that it runs when a job ends {}", last_line(failure.output)),
             "look at its static destructors and its atexit functions"},
            Trust::all};
  }
  if (std::optional<Guess> known = match_diagnosis(load_diagnoses(), failure.output, facts)) {
    Fix& fix = known->finding.fix;
    if (has_text(failure.output, "does not define module export function"))
      fix = modules.empty() ? Fix(Action::set_abi, {"torch"}, fix.advice)
                            : Fix(Action::set_module, {modules[0]}, fix.advice);
    return *known;
  }
  if (has_text(failure.output, "undefined symbol") && !failure.linkage.missing_symbols.empty()) {
    const Finding finding = explain_missing_symbols(failure, platform);
    return {finding, finding.kind == Kind::underlinked ? Trust::none : Trust::cause};
  }
  if (const auto inner = search("(/[^:]+): undefined symbol: ([^ ,]+)", failure.output);
      inner && (*inner)[1] != failure.library) {
    return {{fmt::format("it loads {}{}, and that needs `{}`, which no loaded library defines", (*inner)[1],
                         why_opened((*inner)[1]), demangle((*inner)[2])),
             "install a build of that library that fits the others", Kind::underlinked}};
  }
  // The stable ABI's registration does not check for this error, so all that shows of it is a crash.
  if (has_text(failure.output, "SIGSEGV") && has_item(failure.elf.undefined, "aoti_torch_library_init_def")) {
    return {
        {"loading it crashed with SIGSEGV, as happens when STABLE_TORCH_LIBRARY names a namespace that is taken",
         "use STABLE_TORCH_LIBRARY_FRAGMENT, or a namespace of its own; failing that, look at its static initialisers",
         Kind::double_registration},
        Trust::cause};
  }
  const Strings lines = split(failure.output, "\n");
  const auto thrown = search("what\\(\\): *(.*)", failure.output);
  const bool crashed = has_text(last_line(failure.output), "crashed with") || thrown;
  const bool timed_out = has_text(last_line(failure.output), "did not finish");
  if (crashed || timed_out || lines.size() < 2) {
    return {{fmt::format("loading it {}{}", last_line(failure.output),
                         thrown ? ": " + (*thrown)[1] + facts["details"] : ""),
             "look at the code that runs on loading: its static initialisers and its module function"},
            timed_out ? Trust::all : Trust::cause};
  }
  return {{"loading it failed: " + lines[lines.size() - 2].substr(0, 500), ""}, Trust::cause};
}

}  // namespace opsbuild
