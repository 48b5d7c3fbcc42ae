#include "diagnose/load.hpp"

#include <fmt/format.h>

#include <array>
#include <cstring>

#include "diagnose/compile.hpp"
#include "support/dependencies.hpp"

namespace opsbuild {
namespace {

bool can_be_edited(const LoadFailure& failure) {
  return failure.origin && failure.origin->defined_by == DefinedBy::manifest;
}

bool uses_old_string(const std::string& symbol) {
  return has_text(demangle(symbol), "std::string") || has_text(demangle(symbol), "std::basic_string");
}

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

// The library may define nearly what it asks for. The cause follows the symbol's name.
std::optional<Problem> near_miss(const std::string& symbol, const Elf& elf) {
  const std::string plain = demangle(symbol);
  if (plain.starts_with("vtable for ") || plain.starts_with("typeinfo for ")) {
    return Problem{", which is made only where the class's first virtual function is defined",
                   "define each of its virtual functions, the destructor too, or mark them `= 0`; if it is another's "
                   "class, link that library"};
  }
  const std::string name = unqualified_name(symbol);
  const bool is_template = has_text(plain.substr(0, plain.find('(')), "<");
  for (const std::string& own : is_torch_cxx_symbol(symbol) ? Strings() : elf.defined) {
    if (name.empty() || !has_text(own, name) || unqualified_name(own) != name) continue;
    const std::string theirs = demangle(own);
    if (own.starts_with("_Z") != symbol.starts_with("_Z")) {
      return Problem{fmt::format(", but defines `{}`: one is declared extern \"C\", and the other is not", theirs),
                     "declare it extern \"C\" in both places, as in one header that both files include"};
    }
    if (is_template) {
      return Problem{fmt::format(", but has that template only as `{}`", theirs),
                     "instantiate it for these arguments too, in the file that defines it, or define it in the header"};
    }
    // Many classes have a method of one name.
    if (has_text(plain, "::" + name) && has_text(theirs, "::" + name) &&
        plain.substr(0, plain.find('(')) != theirs.substr(0, theirs.find('(')))
      continue;
    return Problem{fmt::format(", but defines `{}`", theirs),
                   "make the declaration and the definition agree in namespace, parameters and const"};
  }
  if (is_template && is_torch_cxx_symbol(symbol)) {
    if (!search("at::Tensor(Base)?::", plain)) return std::nullopt;
    return Problem{", but torch has that template only for its own types",
                   "use a type that a tensor can hold, such as int64_t or at::Half, and cast the result"};
  }
  if (!is_template && has_text(plain, "::") && !has_text(plain, "(") && !is_torch_cxx_symbol(symbol)) {
    return Problem{", a variable that is declared, and defined nowhere",
                   "define it in one source, or declare it `inline` (`static inline` in a class); if it is another's, "
                   "link that library"};
  }
  if (!is_template) return std::nullopt;
  return Problem{", a template that no file instantiates for these arguments",
                 "instantiate it in the file that defines it, or define it in the header"};
}

// A library that the op links may have the function with other parameters. The cause follows the symbol's name.
std::optional<Problem> other_form_in(const fs::path& library, const std::string& symbol) {
  const std::string name = unqualified_name(symbol);
  const auto without_parameters = [](const std::string& mangled) { return split(demangle(mangled), "([").at(0); };
  for (const std::string& other : try_read_elf(library, Symbols::read).value_or(Elf()).defined) {
    if (!has_text(other, name) || !other.starts_with("_Z") || without_parameters(other) != without_parameters(symbol))
      continue;
    const std::string cause =
        fmt::format(", but {}{} has `{}`", library.string(), why_opened(library), demangle(other));
    if (has_text(other, "cxx11") != has_text(symbol, "cxx11")) {
      return Problem{cause + ": that library is built with another std::string than torch",
                     fmt::format("build that library with -D_GLIBCXX_USE_CXX11_ABI={:d}, and the same C++ library",
                                 has_text(symbol, "cxx11")),
                     Kind::cxx11_abi};
    }
    return Problem{cause, "use the headers and the library of one release", Kind::underlinked};
  }
  return std::nullopt;
}

Problem explain_missing_symbols(const LoadFailure& failure, const Platform& platform) {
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
            can_be_edited(failure) ? "remove _GLIBCXX_USE_CXX11_ABI from the op's defines and flags, and from CXXFLAGS"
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
            name == "torch_python" && can_be_edited(failure)
                ? "set abi = \"python\""
                : fmt::format("link it with -l{0}; in a manifest, add \"{0}\" to `libraries`", name),
            Kind::underlinked};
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
    if (std::optional<Problem> other = other_form_in(file, symbol)) return other->after(needs(symbol));
  }
  if (const std::optional<Problem> near = near_miss(symbol, failure.elf)) {
    return {needs(symbol) + near->cause, near->fix, Kind::underlinked};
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
  return {needs(symbol) + ", which none of its sources or loaded libraries defines",
          can_be_edited(failure) ? "add the file that defines it to the op's `sources`, or its library to `libraries`"
                                 : "build it again with the source file or the library that defines it",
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
  if (modules.empty()) {
    facts["module_fix"] =
        "add PYBIND11_MODULE(TORCH_EXTENSION_NAME, m), or set abi = \"torch\" if it only has operators";
  } else if (can_be_edited(failure)) {
    facts["module_fix"] = fmt::format(
        "add module = \"{}\" to the op, or write PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)", modules.front());
  } else {
    facts["module_fix"] = fmt::format("rename the file to {}.so", modules.front());
  }
  if (has_text(failure.output, "opsbuild: running its exit handlers")) {
    return {{fmt::format("it loads, but the code that it runs when a job ends {}", last_line(failure.output)),
             "look at its static destructors and its atexit functions"},
            Trust::all};
  }
  if (std::optional<Guess> known = match_diagnosis(load_diagnoses(), failure.output, facts)) return *known;
  if (has_text(failure.output, "undefined symbol") && !failure.linkage.missing_symbols.empty()) {
    const Problem problem = explain_missing_symbols(failure, platform);
    return {problem, problem.kind == Kind::underlinked || problem.kind == Kind::other ? Trust::none : Trust::cause};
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
