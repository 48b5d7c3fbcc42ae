#include "support/fatbin.hpp"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstring>

namespace opsbuild {
namespace {

struct ContainerHeader {
  static constexpr uint32_t kMagic = 0xba55ed50;
  uint32_t magic;
  uint16_t version;
  uint16_t header_bytes;
  uint64_t content_bytes;
};

struct ImageHeader {
  uint16_t kind;
  uint16_t version;
  uint32_t header_bytes;
  uint64_t content_bytes;
  uint32_t compressed_bytes;
  uint32_t options_at;
  uint32_t code_version;
  uint32_t architecture;
  uint64_t name_place;
  uint64_t flags;
};

// An entry of .nvFatBinSegment, which the library's start-up code hands to CUDA. See the toolkit's fatbinary_section.h.
struct Registration {
  static constexpr uint32_t kAfterDeviceLink = 2;
  uint32_t magic;
  uint32_t version;
  uint64_t container_address;
  uint64_t inputs_address;
};

std::optional<GpuImage> image_of(const ImageHeader& header) {
  static const std::map<unsigned, CodeForm> kForms = {
      {1, CodeForm::ptx}, {2, CodeForm::machine}, {8, CodeForm::link_time}};
  constexpr uint64_t kOneArchitecture = 1 << 20;
  constexpr uint64_t kOneFamily = 1 << 21;
  if (!kForms.contains(header.kind) || header.architecture > 999) return std::nullopt;
  const char* suffix = (header.flags & kOneArchitecture) != 0 ? "a" : (header.flags & kOneFamily) != 0 ? "f" : "";
  return GpuImage{kForms.at(header.kind), static_cast<int>(header.architecture), suffix};
}

// Call `read` or `has_code`, once.
class FatbinReader {
 public:
  // Copies bytes that lie inside the file.
  using Copy = std::function<void(uint64_t offset, uint64_t count, void* to)>;
  FatbinReader(uint64_t size, Copy copy) : size_(size), copy_(std::move(copy)) {}

  Fatbins read() {
    read_sections();
    const std::map<uint64_t, FatbinRole> registered = registered_containers();
    Fatbins fatbins;
    for (const auto& [name, section] : sections_) {
      const bool is_relocatable = name == "__nv_relfatbin";
      if (!is_relocatable && name != ".nv_fatbin") continue;
      const uint64_t end = section.sh_offset + section.sh_size;
      for (uint64_t at = after_padding(section.sh_offset, end); at < end; at = after_padding(at, end)) {
        const auto found = registered.find(section.sh_addr + (at - section.sh_offset));
        FatbinRole role = found == registered.end() ? FatbinRole::unused : found->second;
        if (is_object_) role = FatbinRole::whole;
        if (is_relocatable) role = FatbinRole::relocatable;
        fatbins.push_back({read_container(at, end), role});
      }
    }
    return fatbins;
  }

  bool has_code() {
    read_sections();
    return std::ranges::any_of(sections_, [](const auto& section) { return section.first.ends_with("fatbin"); });
  }

 private:
  template <typename T>
  std::vector<T> read_many(uint64_t offset, uint64_t count) const {
    if (offset > size_ || count > (size_ - offset) / sizeof(T))
      throw ElfError("is cut short: one of its sections runs past its end");
    std::vector<T> items(count);
    if (count > 0) copy_(offset, count * sizeof(T), items.data());
    return items;
  }

  template <typename T>
  std::vector<T> read_table(const Elf64_Shdr& section) const {
    return read_many<T>(section.sh_offset, section.sh_size / sizeof(T));
  }

  // Keeps those that bear on GPU code. Together they are no larger than the file, which bounds all later work.
  void read_sections() {
    const Elf64_Ehdr header = size_ < sizeof(Elf64_Ehdr) ? Elf64_Ehdr() : read_many<Elf64_Ehdr>(0, 1)[0];
    if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) throw ElfError("is not an ELF file");
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB)
      throw ElfError("is not for a 64-bit little-endian processor");
    is_object_ = header.e_type == ET_REL;
    if (header.e_shoff == 0) return;
    // A file with very many sections keeps these two numbers in its first one.
    const Elf64_Shdr first = read_many<Elf64_Shdr>(header.e_shoff, 1)[0];
    const auto all = read_many<Elf64_Shdr>(header.e_shoff, header.e_shnum == 0 ? first.sh_size : header.e_shnum);
    const uint64_t names_index = header.e_shstrndx == SHN_XINDEX ? first.sh_link : header.e_shstrndx;
    if (names_index >= all.size()) throw ElfError("is damaged: its sections have no names");
    const std::vector<char> names = read_table<char>(all[names_index]);
    uint64_t room = size_;
    for (const Elf64_Shdr& section : all) {
      if (section.sh_type == SHT_NOBITS || section.sh_name >= names.size()) continue;
      const std::string_view start = std::string_view(names.data(), names.size()).substr(section.sh_name, 32);
      const std::string name(start.substr(0, start.find('\0')));
      if (name != ".nv_fatbin" && name != "__nv_relfatbin" && name != ".nvFatBinSegment" && name != ".rela.dyn")
        continue;
      if (section.sh_size > room || section.sh_offset > size_ - section.sh_size)
        throw ElfError("is cut short: one of its sections runs past its end");
      room -= section.sh_size;
      sections_.emplace_back(name, section);
    }
  }

  // By the container's address. A linker may leave that address to a relocation.
  std::map<uint64_t, FatbinRole> registered_containers() const {
    std::map<uint64_t, Registration> entries;  // by the address of their `container_address`
    for (const auto& [name, section] : sections_) {
      if (name != ".nvFatBinSegment") continue;
      uint64_t place = section.sh_addr + offsetof(Registration, container_address);
      for (const Registration& entry : read_table<Registration>(section)) {
        entries[place] = entry;
        place += sizeof entry;
      }
    }
    for (const auto& [name, section] : sections_) {
      if (name != ".rela.dyn" || entries.empty()) continue;
      for (const Elf64_Rela& relocation : read_table<Elf64_Rela>(section)) {
        const auto entry = entries.find(relocation.r_offset);
        if (entry != entries.end()) entry->second.container_address = relocation.r_addend;
      }
    }
    std::map<uint64_t, FatbinRole> roles;
    for (const auto& [place, entry] : entries) {
      const bool is_linked = entry.version == Registration::kAfterDeviceLink;
      roles[entry.container_address] = is_linked ? FatbinRole::linked : FatbinRole::whole;
    }
    return roles;
  }

  uint64_t after_padding(uint64_t at, uint64_t end) const {
    while (at < end) {
      for (const char byte : read_many<char>(at, std::min<uint64_t>(end - at, 256))) {
        if (byte != 0) return at;
        ++at;
      }
    }
    return end;
  }

  // Of a container or an image that begins at `at`, and must lie before `end`.
  template <typename Header>
  Header read_header(uint64_t at, uint64_t end) const {
    const Header header = end - at < sizeof(Header) ? Header() : read_many<Header>(at, 1)[0];
    if (header.header_bytes < sizeof(Header) || header.header_bytes > end - at ||
        header.content_bytes > end - at - header.header_bytes) {
      throw ElfError("is damaged: the sizes of its GPU code do not add up");
    }
    return header;
  }

  // Moves `at` past the container.
  std::vector<GpuImage> read_container(uint64_t& at, uint64_t section_end) const {
    const auto container = read_header<ContainerHeader>(at, section_end);
    if (container.magic != ContainerHeader::kMagic) throw ElfError("has GPU code in an unknown format");
    at += container.header_bytes;
    std::vector<GpuImage> images;
    for (const uint64_t end = at + container.content_bytes; at < end;) {
      const auto header = read_header<ImageHeader>(at, end);
      if (const std::optional<GpuImage> image = image_of(header)) images.push_back(*image);
      at += header.header_bytes + header.content_bytes;
    }
    return images;
  }

  uint64_t size_;
  Copy copy_;
  bool is_object_ = false;
  std::vector<std::pair<std::string, Elf64_Shdr>> sections_;
};

}  // namespace

Fatbins parse_fatbins(std::string_view bytes) {
  const auto copy = [&](uint64_t offset, uint64_t count, void* to) { std::memcpy(to, bytes.data() + offset, count); };
  return FatbinReader(bytes.size(), copy).read();
}

bool has_gpu_code(std::string_view bytes) {
  const auto copy = [&](uint64_t offset, uint64_t count, void* to) { std::memcpy(to, bytes.data() + offset, count); };
  try {
    return FatbinReader(bytes.size(), copy).has_code();
  } catch (const ElfError&) {
    return false;
  }
}

// The file is not mapped, because each header that is touched would then bring the pages around it into the process.
Fatbins read_fatbins(const fs::path& file) {
  const Descriptor fd(open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (fd.get() < 0) throw file_error(file);
  posix_fadvise(fd.get(), 0, 0, POSIX_FADV_RANDOM);
  const auto copy = [&](uint64_t offset, uint64_t count, void* to) {
    for (uint64_t done = 0; done < count;) {
      const ssize_t got =
          pread(fd.get(), static_cast<char*>(to) + done, count - done, static_cast<off_t>(offset + done));
      if (got == 0) throw ElfError("was cut short while it was read");
      if (got < 0 && errno != EINTR) throw file_error(file);
      if (got > 0) done += got;
    }
  };
  return FatbinReader(fs::file_size(file), copy).read();
}

Fatbins try_read_fatbins(const fs::path& file) {
  try {
    return read_fatbins(file);
  } catch (const std::runtime_error&) {
    return {};
  }
}

}  // namespace opsbuild
