#include "support/symbol_table.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>

namespace opsbuild {
namespace {

// Zero beyond the table's end.
template <typename T>
T entry_or_zero(std::string_view table, uint64_t index) {
  T value{};
  if (index < table.size() / sizeof(T)) std::memcpy(&value, table.data() + index * sizeof(T), sizeof(T));
  return value;
}

bool is_definition_of(const SymbolTable& table, uint64_t index, std::string_view name) {
  const auto symbol = entry_or_zero<Elf64_Sym>(table.symbols, index);
  if (symbol.st_shndx == SHN_UNDEF || ELF64_ST_BIND(symbol.st_info) == STB_LOCAL || symbol.st_name > table.names.size())
    return false;
  const std::string_view text = table.names.substr(symbol.st_name);
  return text.size() > name.size() && text[name.size()] == '\0' && text.starts_with(name);
}

// A linker keeps chains to a few entries, so only a damaged table has a longer one.
constexpr int kLongestChain = 1 << 12;

}  // namespace

HashedSymbol::HashedSymbol(std::string_view symbol) : name(symbol) {
  for (const char letter : symbol) {
    gnu_hash = gnu_hash * 33 + static_cast<unsigned char>(letter);
    sysv_hash = (sysv_hash << 4) + static_cast<unsigned char>(letter);
    sysv_hash = (sysv_hash ^ ((sysv_hash & 0xf0000000) >> 24)) & 0x0fffffff;
  }
}

bool SymbolTable::defines(const HashedSymbol& symbol) const {
  const std::string_view hash = gnu_hash.empty() ? sysv_hash : gnu_hash;
  const auto word = [&](uint64_t index) -> uint64_t { return entry_or_zero<uint32_t>(hash, index); };
  const uint64_t buckets = word(0);
  if (buckets == 0) return false;
  if (gnu_hash.empty()) {
    uint64_t index = word(2 + symbol.sysv_hash % buckets);
    for (int step = 0; index != 0 && step < kLongestChain; ++step, index = word(2 + buckets + index)) {
      if (is_definition_of(*this, index, symbol.name)) return true;
    }
    return false;
  }
  const uint64_t first_hashed = word(1);
  const uint64_t buckets_at = 4 + 2 * word(2);
  uint64_t index = word(buckets_at + symbol.gnu_hash % buckets);
  for (int step = 0; index != 0 && index >= first_hashed && step < kLongestChain; ++step, ++index) {
    // An entry of a chain is its symbol's hash, whose lowest bit is replaced by a mark of the chain's end.
    const uint64_t link = word(buckets_at + buckets + index - first_hashed);
    if ((link | 1) == (symbol.gnu_hash | 1) && is_definition_of(*this, index, symbol.name)) return true;
    if ((link & 1) != 0) break;
  }
  return false;
}

std::vector<std::string_view> SymbolTable::undefined() const {
  // Names may overlap, so a small file could name gigabytes.
  uint64_t budget = 8 * names.size();
  std::vector<std::string_view> found;
  for (uint64_t index = 1; index < std::min<uint64_t>(count, symbols.size() / sizeof(Elf64_Sym)); ++index) {
    const auto symbol = entry_or_zero<Elf64_Sym>(symbols, index);
    if (symbol.st_shndx != SHN_UNDEF || ELF64_ST_BIND(symbol.st_info) != STB_GLOBAL || symbol.st_name >= names.size())
      continue;
    const std::string_view text = names.substr(symbol.st_name);
    const std::string_view name = text.substr(0, text.find('\0'));
    if (name.size() > budget) break;
    budget -= name.size();
    found.push_back(name);
  }
  return found;
}

}  // namespace opsbuild
