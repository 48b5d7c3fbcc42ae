// Looks symbols up in a shared library through its hash table, as the dynamic loader does.
//
// torch's libraries define about 100,000 symbols, and an extension uses a few hundred. A look-up touches a few pages,
// where `read_elf` would copy every name. Any bytes are safe input: a damaged table defines nothing.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace opsbuild {

// A name with its hashes, so that they are computed once for many libraries.
struct HashedSymbol {
  explicit HashedSymbol(std::string_view symbol);

  std::string_view name;
  uint32_t gnu_hash = 5381;
  uint32_t sysv_hash = 0;
};

// Views of a library's bytes, each from the start of a table to the end of its segment.
struct SymbolTable {
  std::string_view symbols = {};
  std::string_view names = {};
  std::string_view gnu_hash = {};
  std::string_view sysv_hash = {};
  uint64_t count = 0;  // of the first symbols, among which are all the undefined ones

  // In any version.
  bool defines(const HashedSymbol& symbol) const;
  // Weak ones are left out, since the loader does not insist on them.
  std::vector<std::string_view> undefined() const;
};

// Throws ElfError. It is defined in elf.cpp, which finds the tables.
SymbolTable symbol_table_in(std::string_view library);

}  // namespace opsbuild
