#include "support/torch_note.hpp"

#include <elf.h>

#include <cstring>

#include "support/json.hpp"

namespace opsbuild {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TorchNote, version, build_id, cuda, cxx11_abi)

namespace {

constexpr std::string_view kNoteSection(".note.opsbuild.torch\0", 21);
constexpr std::string_view kNoteOwner("opsbuild\0\0\0\0", 12);  // padded to four bytes
constexpr uint32_t kNoteOwnerBytes = 9;
constexpr uint32_t kNoteType = 0x746f7263;  // "torc", since tools take the low numbers for their own kinds of note

struct SectionTable {
  Elf64_Ehdr header = {};
  std::vector<Elf64_Shdr> sections;
  std::string_view names;

  // The number of sections, if there is no note.
  size_t index_of_note() const {
    const auto is_note = [&](const Elf64_Shdr& section) {
      return section.sh_name < names.size() && names.substr(section.sh_name).starts_with(kNoteSection);
    };
    return std::ranges::find_if(sections, is_note) - sections.begin();
  }
};

// Empty if it does not lie within the file.
std::string_view part_of_file(std::string_view bytes, uint64_t offset, uint64_t size) {
  return offset <= bytes.size() && size <= bytes.size() - offset ? bytes.substr(offset, size) : std::string_view();
}

std::optional<SectionTable> read_section_table(std::string_view bytes) {
  SectionTable table;
  Elf64_Ehdr& header = table.header;
  if (bytes.size() < sizeof header || !bytes.starts_with(ELFMAG)) return std::nullopt;
  std::memcpy(&header, bytes.data(), sizeof header);
  const std::string_view entries = part_of_file(bytes, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || entries.empty() || header.e_shstrndx >= header.e_shnum)
    return std::nullopt;
  table.sections.resize(header.e_shnum);
  std::memcpy(table.sections.data(), entries.data(), entries.size());
  const Elf64_Shdr& names = table.sections[header.e_shstrndx];
  table.names = part_of_file(bytes, names.sh_offset, names.sh_size);
  if (table.names.empty()) return std::nullopt;
  return table;
}

template <typename T>
std::string_view memory_of(const T* values, size_t count = 1) {
  return {reinterpret_cast<const char*>(values), count * sizeof(T)};
}

// Returns where it begins.
uint64_t append_aligned(std::string& file, std::string_view content) {
  file.resize((file.size() + 7) / 8 * 8);
  file += content;
  return file.size() - content.size();
}

std::string note_section(const TorchNote& note) {
  std::string text = stored_text(note);
  text.resize((text.size() + 3) / 4 * 4, ' ');
  const Elf64_Nhdr header{kNoteOwnerBytes, static_cast<uint32_t>(text.size()), kNoteType};
  return std::string(memory_of(&header)).append(kNoteOwner).append(text);
}

}  // namespace

std::string with_torch_note(std::string library, const TorchNote& note) {
  std::optional<SectionTable> table = read_section_table(library);
  if (!table || table->sections.size() + 1 >= SHN_LORESERVE || torch_note_in(library) == note) return library;
  // The note, the names and the table go to the end of the file, so nothing that is there has to move.
  const size_t index = table->index_of_note();
  const std::string names = std::string(table->names).append(kNoteSection);
  const std::string content = note_section(note);
  table->sections.resize(std::max(table->sections.size(), index + 1));
  Elf64_Shdr& section = table->sections[index] = {};
  section.sh_name = names.size() - kNoteSection.size();
  section.sh_type = SHT_NOTE;
  section.sh_offset = append_aligned(library, content);
  section.sh_size = content.size();
  section.sh_addralign = 4;
  Elf64_Ehdr& header = table->header;
  table->sections[header.e_shstrndx].sh_offset = append_aligned(library, names);
  table->sections[header.e_shstrndx].sh_size = names.size();
  header.e_shnum = table->sections.size();
  header.e_shoff = append_aligned(library, memory_of(table->sections.data(), table->sections.size()));
  std::memcpy(library.data(), &header, sizeof header);
  return library;
}

std::optional<TorchNote> torch_note_in(std::string_view library) {
  constexpr size_t kTextAt = sizeof(Elf64_Nhdr) + kNoteOwner.size();
  constexpr size_t kLimitBytes = 4096;
  const std::optional<SectionTable> table = read_section_table(library);
  if (!table || table->index_of_note() == table->sections.size()) return std::nullopt;
  const Elf64_Shdr& section = table->sections[table->index_of_note()];
  const std::string_view content = part_of_file(library, section.sh_offset, section.sh_size);
  if (content.size() < kTextAt || content.size() > kLimitBytes) return std::nullopt;
  return parse_as<TorchNote>(content.substr(kTextAt));
}

}  // namespace opsbuild
