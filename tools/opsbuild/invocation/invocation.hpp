// A command line of a compiler or a linker, or a part of one, as a list of options with their roles.
//
// All code that must recognise a flag asks an Invocation, so that every spelling counts everywhere: `-I a`,
// `--include-directory=a`, `-Wp,-Ia` and nvcc's `-Ia,b` or `-Xcompiler -Ia` each give an option with the role
// `include_folder` and the value "a". Any words can be parsed, and `words` gives back exactly those. A change rewrites
// only the arguments that it touches. Nothing here reads a file; invocation/paths.hpp does.
//
// _serving/invocation.py is its twin, for the hook. Both are held to tests/data/twins/invocations.json.
#pragma once

#include <functional>
#include <optional>

#include "invocation/table.hpp"
#include "support/text.hpp"

namespace opsbuild {

struct Option {
  Role role = Role::other;
  std::string value;
  Dialect dialect = Dialect::cc;  // of the tool that it is meant for
  Strings lead;                   // how it is spelled by itself; the value goes on the end of the last word

  Strings words() const;
  bool operator==(const Option&) const = default;
};

// Words that belong together: an option with its value, or a list, or what is handed to another tool.
struct Argument {
  Strings words;
  std::vector<Option> options;

  bool operator==(const Argument&) const = default;
};

class Roles {
 public:
  constexpr Roles(Role role) : bits_(uint64_t{1} << static_cast<int>(role)) {}
  constexpr Roles(std::initializer_list<Roles> parts) {
    for (const Roles part : parts) bits_ |= part.bits_;
  }
  constexpr bool has(Role role) const { return (bits_ & Roles(role).bits_) != 0; }

 private:
  uint64_t bits_ = 0;
};

inline constexpr Roles kHeaderFolders = {Role::include_folder, Role::system_folder, Role::quoted_folder,
                                         Role::late_folder};
inline constexpr Roles kSearchFolders = {kHeaderFolders, Role::library_folder};
inline constexpr Roles kForcedFiles = {Role::forced_header, Role::forced_macros};
inline constexpr Roles kOverflowRules = {Role::wrapping, Role::overflow};
inline constexpr Roles kGpuArchs = {Role::gpu_pair, Role::gpu_source, Role::gpu_code};

class Invocation {
 public:
  Invocation() = default;
  // Flags with no program before them.
  Invocation(Dialect dialect, const Strings& flags);
  // A whole command. The program's name says which dialect it has.
  static Invocation of_command(const Strings& argv);
  static Invocation of_command(Dialect dialect, const Strings& argv);

  Dialect dialect() const { return dialect_; }
  const std::vector<Argument>& arguments() const { return arguments_; }
  Strings words() const;

  std::vector<Option> options() const;
  std::vector<Option> options(Roles roles) const;
  Strings values(Roles roles) const;
  bool has(Roles roles) const { return !options(roles).empty(); }
  // The value that counts where a later option overrules an earlier one.
  std::optional<std::string> last(Roles roles) const;

  // `change` may give an option another value, and returns whether to keep it.
  Invocation rewritten(const std::function<bool(Option&)>& change) const;
  Invocation without(Roles roles) const;
  Invocation only(Roles roles) const;
  Invocation with(const Strings& more_flags) const;

  bool operator==(const Invocation&) const = default;

 private:
  Dialect dialect_ = Dialect::cc;
  std::vector<Argument> arguments_;
};

}  // namespace opsbuild
