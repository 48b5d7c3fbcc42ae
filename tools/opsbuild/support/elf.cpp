#include "support/elf.hpp"

#include <cxxabi.h>
#include <elf.h>
#include <fmt/format.h>

#include <array>
#include <cstring>
#include <map>
#include <memory>

#include "support/symbol_table.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

template <typename T>
T read_at(std::string_view bytes, uint64_t offset) {
  if (offset > bytes.size() || bytes.size() - offset < sizeof(T)) {
    throw ElfError("is damaged: one of its tables runs past its end");
  }
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

std::string family_name(unsigned machine) {
  static const std::map<unsigned, std::string> kNames = {
      {EM_X86_64, "x86_64"}, {EM_AARCH64, "aarch64"}, {EM_PPC64, "ppc64le"}, {EM_RISCV, "riscv64"}, {EM_S390, "s390x"}};
  return kNames.contains(machine) ? kNames.at(machine) : fmt::format("ELF machine {}", machine);
}

Elf64_Ehdr read_elf_header(std::string_view bytes) {
  if (bytes.empty()) throw ElfError("is empty");
  if (!bytes.starts_with(ELFMAG)) throw ElfError("is not an ELF shared library");
  if (bytes.size() < sizeof(Elf64_Ehdr)) throw ElfError("is cut short: it ends inside its header");
  const auto header = read_at<Elf64_Ehdr>(bytes, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB) {
    throw ElfError("is not for a 64-bit little-endian processor");
  }
  if (header.e_type != ET_DYN && header.e_type != ET_EXEC) throw ElfError("is an object file, not a shared library");
  if (header.e_phnum > 256) throw ElfError("is damaged: it claims more segments than any linker writes");
  return header;
}

std::string read_build_id(std::string_view notes, uint64_t alignment) {
  const auto padded = [&](uint64_t size) { return (size + alignment - 1) / alignment * alignment; };
  for (uint64_t at = 0; at + sizeof(Elf64_Nhdr) <= notes.size();) {
    const auto note = read_at<Elf64_Nhdr>(notes, at);
    const uint64_t value_at = padded(at + sizeof note + note.n_namesz);
    if (value_at + note.n_descsz > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(at + sizeof note, 3) == "GNU") {
      std::string digits;
      for (const char c : notes.substr(value_at, note.n_descsz)) digits += fmt::format("{:02x}", uint8_t(c));
      return digits;
    }
    at = padded(value_at + note.n_descsz);
  }
  return "";
}

class ElfReader {
 public:
  explicit ElfReader(std::string_view bytes) : bytes_(bytes), text_budget_(8 * bytes.size()) {}

  Elf read(Symbols symbols) {
    const Elf64_Ehdr header = read_elf_header(bytes_);
    elf_.family = family_name(header.e_machine);
    read_segments(header);
    if (!tags_.contains(DT_STRTAB)) throw ElfError("is not a shared library: it has no dynamic section");
    elf_.is_program = header.e_type == ET_EXEC || (tag(DT_FLAGS_1) & DF_1_PIE) != 0;
    strings_ = table(DT_STRTAB).substr(0, tag(DT_STRSZ));
    if (tags_.contains(DT_SONAME)) elf_.soname = text(tag(DT_SONAME));
    for (auto [it, end] = tags_.equal_range(DT_NEEDED); it != end; ++it) elf_.needed.push_back(text(it->second));
    for (const int64_t kind : {DT_RPATH, DT_RUNPATH}) {
      if (tags_.contains(kind)) append(elf_.run_paths, split(text(tag(kind)), ":"));
    }
    elf_.run_paths_come_first = !tags_.contains(DT_RUNPATH);
    if (tags_.contains(DT_VERNEED)) read_needed_versions();
    if (tags_.contains(DT_VERDEF)) read_defined_versions();
    if (symbols == Symbols::read && tags_.contains(DT_SYMTAB)) read_symbols();
    return std::move(elf_);
  }

  // After `read`: where in the file the entry of each of `Elf::defined` lies.
  const std::vector<size_t>& definition_offsets() const { return definition_offsets_; }

  // After `read`.
  SymbolTable symbol_table() const {
    const auto optional_table = [&](int64_t kind) { return tags_.contains(kind) ? table(kind) : std::string_view(); };
    SymbolTable found{optional_table(DT_SYMTAB), strings_, optional_table(DT_GNU_HASH), optional_table(DT_HASH)};
    // GNU's table leaves the undefined symbols out, and they come before those that it has.
    const uint64_t first_hashed = found.gnu_hash.empty() ? 0 : read_at<uint32_t>(found.gnu_hash, 4);
    found.count = first_hashed > 1 ? first_hashed : std::max(count_hashed_symbols(), count_relocated_symbols());
    return found;
  }

 private:
  void read_segments(const Elf64_Ehdr& header) {
    std::string_view dynamic;
    for (uint64_t i = 0; i < header.e_phnum; ++i) {
      const auto segment = read_at<Elf64_Phdr>(bytes_, header.e_phoff + i * sizeof(Elf64_Phdr));
      if (segment.p_type == PT_GNU_STACK) elf_.wants_executable_stack = (segment.p_flags & PF_X) != 0;
      if (segment.p_type != PT_LOAD && segment.p_type != PT_DYNAMIC && segment.p_type != PT_NOTE) continue;
      if (segment.p_offset > bytes_.size() || bytes_.size() - segment.p_offset < segment.p_filesz) {
        throw ElfError(
            fmt::format("is cut short: it has {} bytes, and its code or data goes on past them", bytes_.size()));
      }
      const std::string_view content = bytes_.substr(segment.p_offset, segment.p_filesz);
      if (segment.p_type == PT_LOAD) loaded_.emplace_back(segment.p_vaddr, content);
      if (segment.p_type == PT_DYNAMIC) dynamic = content;
      if (segment.p_type == PT_NOTE && elf_.build_id.empty()) {
        elf_.build_id = read_build_id(content, segment.p_align == 8 ? 8 : 4);
      }
    }
    for (uint64_t at = 0; at + sizeof(Elf64_Dyn) <= dynamic.size(); at += sizeof(Elf64_Dyn)) {
      const auto entry = read_at<Elf64_Dyn>(dynamic, at);
      if (entry.d_tag == DT_NULL) break;
      tags_.emplace(entry.d_tag, entry.d_un.d_val);
    }
  }

  uint64_t tag(int64_t kind) const {
    const auto entry = tags_.find(kind);
    return entry == tags_.end() ? 0 : entry->second;
  }

  // From the address that the tag holds to the end of its segment.
  std::string_view table(int64_t kind) const {
    const uint64_t address = tag(kind);
    for (const auto& [start, content] : loaded_) {
      if (address >= start && address - start < content.size()) return content.substr(address - start);
    }
    throw ElfError("is damaged: one of its tables lies outside it");
  }

  // Names may overlap, so a small file could name gigabytes. So there is a limit on their total length.
  std::string text(uint64_t offset) {
    const size_t end = strings_.find('\0', offset);
    if (end == std::string_view::npos) throw ElfError("is damaged: a name lies outside its string table");
    if (end - offset + 1 > text_budget_) throw ElfError("is damaged: its names are far longer than the file");
    text_budget_ -= end - offset + 1;
    return std::string(strings_.substr(offset, end - offset));
  }

  void read_needed_versions() {
    const std::string_view needs = table(DT_VERNEED);
    for (uint64_t at = 0;;) {
      const auto library = read_at<Elf64_Verneed>(needs, at);
      Strings& versions = elf_.needed_versions[text(library.vn_file)];
      for (uint64_t version_at = at + library.vn_aux;;) {
        const auto version = read_at<Elf64_Vernaux>(needs, version_at);
        std::string name = text(version.vna_name);
        version_names_[version.vna_other] = name;
        if ((version.vna_flags & VER_FLG_WEAK) == 0) versions.push_back(std::move(name));
        if (version.vna_next == 0) break;
        version_at += version.vna_next;
      }
      if (library.vn_next == 0) break;
      at += library.vn_next;
    }
  }

  void read_defined_versions() {
    const std::string_view definitions = table(DT_VERDEF);
    for (uint64_t at = 0;;) {
      const auto version = read_at<Elf64_Verdef>(definitions, at);
      elf_.defined_versions.push_back(text(read_at<Elf64_Verdaux>(definitions, at + version.vd_aux).vda_name));
      version_names_[version.vd_ndx] = elf_.defined_versions.back();
      if (version.vd_next == 0) break;
      at += version.vd_next;
    }
  }

  // Nothing states the number of symbols. It is the end of the hash table's last chain.
  uint64_t count_hashed_symbols() const {
    if (tags_.contains(DT_HASH)) return read_at<uint32_t>(table(DT_HASH), 4);
    if (!tags_.contains(DT_GNU_HASH)) return 0;
    const std::string_view hash = table(DT_GNU_HASH);
    const uint64_t buckets = read_at<uint32_t>(hash, 0);
    const uint64_t first_hashed = read_at<uint32_t>(hash, 4);
    const uint64_t buckets_at = 16 + uint64_t{8} * read_at<uint32_t>(hash, 8);
    uint64_t last = 0;
    for (uint64_t i = 0; i < buckets; ++i) last = std::max<uint64_t>(last, read_at<uint32_t>(hash, buckets_at + 4 * i));
    if (last < first_hashed) return first_hashed;
    while ((read_at<uint32_t>(hash, buckets_at + 4 * (buckets + last - first_hashed)) & 1) == 0) ++last;
    return last + 1;
  }

  // A library that exports nothing has an empty hash table, and then only its relocations show its imports.
  uint64_t count_relocated_symbols() const {
    uint64_t count = 0;
    for (const auto& [start, size] : {std::pair{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}}) {
      if (tag(size) == 0) continue;
      const std::string_view relocations = table(start).substr(0, tag(size));
      for (uint64_t at = 0; at + sizeof(Elf64_Rela) <= relocations.size(); at += sizeof(Elf64_Rela)) {
        count = std::max<uint64_t>(count, ELF64_R_SYM(read_at<Elf64_Rela>(relocations, at).r_info) + 1);
      }
    }
    return count;
  }

  void note_version(uint64_t index, const std::string& name, Strings& versioned) {
    constexpr unsigned kIndexBits = 0x7fff;
    if (!tags_.contains(DT_VERSYM)) return;
    const auto version = version_names_.find(read_at<Elf64_Half>(table(DT_VERSYM), 2 * index) & kIndexBits);
    if (version == version_names_.end() || version->first <= VER_NDX_GLOBAL) return;
    if (version->second.size() > text_budget_) throw ElfError("is damaged: its names are far longer than the file");
    text_budget_ -= version->second.size();
    versioned.push_back(name + "@" + version->second);
  }

  void read_symbols() {
    const std::string_view symbols = table(DT_SYMTAB);
    const uint64_t count = std::max(count_hashed_symbols(), count_relocated_symbols());
    for (uint64_t i = 1; i < count; ++i) {
      const auto symbol = read_at<Elf64_Sym>(symbols, i * sizeof(Elf64_Sym));
      const unsigned binding = ELF64_ST_BIND(symbol.st_info);
      if (binding == STB_LOCAL || (symbol.st_shndx == SHN_UNDEF && binding == STB_WEAK)) continue;
      const bool is_defined = symbol.st_shndx != SHN_UNDEF;
      const std::string& name = (is_defined ? elf_.defined : elf_.undefined).emplace_back(text(symbol.st_name));
      note_version(i, name, is_defined ? elf_.versioned_defined : elf_.versioned_undefined);
      if (is_defined) definition_offsets_.push_back(symbols.data() - bytes_.data() + i * sizeof symbol);
      if (is_defined && binding != STB_GLOBAL) elf_.defined_weakly.push_back(name);
    }
  }

  std::string_view bytes_;
  uint64_t text_budget_;
  std::vector<std::pair<uint64_t, std::string_view>> loaded_;
  std::multimap<int64_t, uint64_t> tags_;
  std::string_view strings_;
  Elf elf_;
  std::vector<size_t> definition_offsets_;
  std::map<unsigned, std::string> version_names_;
};

}  // namespace

Elf parse_elf(std::string_view bytes, Symbols symbols) {
  return ElfReader(bytes).read(symbols);
}

SymbolTable symbol_table_in(std::string_view library) {
  ElfReader reader(library);
  reader.read(Symbols::skip);
  return reader.symbol_table();
}

Elf read_elf(const fs::path& file, Symbols symbols) {
  return parse_elf(MappedFile(file).bytes(), symbols);
}

std::optional<Elf> try_read_elf(const fs::path& file, Symbols symbols) {
  try {
    return read_elf(file, symbols);
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

std::string with_reach_of_symbols(std::string library, const std::function<Reach(const std::string&, bool)>& reach_of) {
  ElfReader reader(library);
  const Strings names = reader.read(Symbols::read).defined;
  for (size_t i = 0; i < names.size(); ++i) {
    const size_t offset = reader.definition_offsets()[i];
    auto symbol = read_at<Elf64_Sym>(library, offset);
    const unsigned binding = ELF64_ST_BIND(symbol.st_info);
    const bool is_ordinary = ELF64_ST_VISIBILITY(symbol.st_other) == STV_DEFAULT && symbol.st_shndx != SHN_ABS;
    const Reach reach = is_ordinary ? reach_of(names[i], binding != STB_GLOBAL) : Reach::first_in_process;
    if (reach == Reach::first_in_process) continue;
    // The dynamic loader keeps one definition of a "unique" symbol for the whole process, whatever its visibility.
    if (binding == STB_GNU_UNIQUE) symbol.st_info = ELF64_ST_INFO(STB_WEAK, ELF64_ST_TYPE(symbol.st_info));
    if (reach == Reach::another_librarys) {
      symbol.st_shndx = SHN_UNDEF;
      symbol.st_value = 0;
    } else {
      symbol.st_other |= reach == Reach::own ? STV_PROTECTED : STV_HIDDEN;
    }
    std::memcpy(library.data() + offset, &symbol, sizeof symbol);
  }
  return library;
}

bool asks_for_executable_stack(std::string_view bytes) {
  // The note is the only section that is executable and yet is not loaded.
  uint64_t budget = bytes.size() / sizeof(Elf64_Shdr);
  for (size_t at = bytes.find(ELFMAG); at != std::string_view::npos; at = bytes.find(ELFMAG, at + 1)) {
    try {
      const auto header = read_at<Elf64_Ehdr>(bytes, at);
      for (uint64_t i = 0; header.e_type == ET_REL && i < header.e_shnum && budget > 0; ++i, --budget) {
        const auto section = read_at<Elf64_Shdr>(bytes.substr(at), header.e_shoff + i * sizeof(Elf64_Shdr));
        if (section.sh_size == 0 && section.sh_flags == SHF_EXECINSTR) return true;
      }
    } catch (const ElfError&) {
      // Those four bytes were only data.
    }
  }
  return false;
}

std::string_view constant_data(std::string_view bytes) {
  if (!bytes.starts_with(ELFMAG)) return bytes;
  try {
    const auto header = read_at<Elf64_Ehdr>(bytes, 0);
    const auto section = [&](uint64_t i) {
      return read_at<Elf64_Shdr>(bytes, header.e_shoff + i * sizeof(Elf64_Shdr));
    };
    constexpr std::string_view kName = ".rodata";  // an object file has several, as in ".rodata.str1.1"
    uint64_t start = bytes.size();
    uint64_t end = 0;
    for (uint64_t i = 0; i < header.e_shnum; ++i) {
      const Elf64_Shdr found = section(i);
      const uint64_t name = section(header.e_shstrndx).sh_offset + found.sh_name;
      if (name >= bytes.size() || !bytes.substr(name).starts_with(kName) || found.sh_offset >= bytes.size()) continue;
      start = std::min(start, found.sh_offset);
      end = std::max(end, found.sh_offset + found.sh_size);
    }
    if (start < end) return bytes.substr(start, end - start);
  } catch (const ElfError&) {
    // The loader does not need the sections to be whole.
  }
  return bytes;
}

std::string highest_needed_version(const Elf& elf, std::string_view prefix) {
  Strings names;
  for (const auto& [library, versions] : elf.needed_versions) append(names, versions);
  return highest_version(names, prefix);
}

std::string highest_version(const Strings& names, std::string_view prefix) {
  std::string highest;
  for (const std::string& name : names) {
    if (name.starts_with(prefix) && older(highest, name.substr(prefix.size()))) highest = name.substr(prefix.size());
  }
  return highest;
}

std::string demangle(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
                                                     std::free);
  return plain ? plain.get() : symbol;
}

}  // namespace opsbuild
