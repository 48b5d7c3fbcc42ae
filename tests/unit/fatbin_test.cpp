#include "support/fatbin.hpp"

#include <elf.h>

#include "testing.hpp"

namespace opsbuild {
namespace {

template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string container_with(const std::vector<GpuImage>& images, size_t content_bytes) {
  std::string content;
  for (const GpuImage& image : images) {
    const uint32_t kind = image.form == CodeForm::ptx ? 1 : image.form == CodeForm::machine ? 2 : 8;
    const uint64_t flags = image.suffix == "a" ? 0x108011 : image.suffix == "f" ? 0x1208011 : 0x11;
    content += bytes_of(kind) + bytes_of(uint32_t{64}) + bytes_of(uint64_t{content_bytes}) + std::string(12, '\0') +
               bytes_of(image.number) + std::string(8, '\0') + bytes_of(flags) + std::string(16, '\0');
    while (content_bytes > 0 && content.size() % (64 + content_bytes) != 0) content += "\x50\xed\x55\xba";
  }
  return bytes_of(uint32_t{0xba55ed50}) + bytes_of(uint32_t{0x100001}) + bytes_of(uint64_t{content.size()}) + content;
}

// A library with those containers, the relocatable ones last. Its layout is random.
std::string library_with(const Fatbins& fatbins) {
  constexpr uint64_t kCodeAddress = 0x10000;
  constexpr uint64_t kTableAddress = 0x900000;
  const bool uses_relocations = *rc::gen::arbitrary<bool>();
  std::string code, relocatable, table, relocations;
  for (const Fatbin& fatbin : fatbins) {
    std::string& section = fatbin.role == FatbinRole::relocatable ? relocatable : code;
    section.append(*rc::gen::element<size_t>(0, 8, 1000), '\0');
    const uint64_t address = kCodeAddress + section.size();
    section += container_with(fatbin.images, *rc::gen::element<size_t>(0, 8, 200));
    if (fatbin.role == FatbinRole::relocatable || fatbin.role == FatbinRole::unused) continue;
    if (uses_relocations)
      relocations += bytes_of(Elf64_Rela{kTableAddress + table.size() + 8, 8, static_cast<int64_t>(address)});
    table += bytes_of(0x466243b1) + bytes_of(fatbin.role == FatbinRole::linked ? 2 : 1) +
             bytes_of(uses_relocations ? 0 : address) + bytes_of(uint64_t{0});
  }
  const std::string names = replace_all(" .nv_fatbin __nv_relfatbin .nvFatBinSegment .rela.dyn ", " ", {"\0", 1});
  std::string body;
  std::vector<Elf64_Shdr> sections(1);
  const auto add = [&](size_t name, uint64_t address, const std::string& content) {
    sections.push_back(
        {static_cast<uint32_t>(name), SHT_PROGBITS, 0, address, 64 + body.size(), content.size(), 0, 0, 8, 0});
    body += content;
  };
  add(0, 0, names);
  add(names.find(".nv_fatbin"), kCodeAddress, code);
  add(names.find("__nv_rel"), 0x500000, relocatable);
  add(names.find(".nvFat"), kTableAddress, table);
  add(names.find(".rela"), 0x100, relocations);
  Elf64_Ehdr header{
      {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB}, ET_DYN, 0, 0, 0, 0, 64 + body.size(), 0, 64, 0, 0, 64, 6, 1};
  if (*rc::gen::arbitrary<bool>()) {  // as in a file with very many sections
    sections[0].sh_size = std::exchange(header.e_shnum, 0);
    sections[0].sh_link = std::exchange(header.e_shstrndx, SHN_XINDEX);
  }
  for (const Elf64_Shdr& section : sections) body += bytes_of(section);
  return bytes_of(header) + body;
}

Fatbins some_fatbins() {
  Fatbins fatbins;
  for (const FatbinRole role : {FatbinRole::whole, FatbinRole::unused, FatbinRole::linked, FatbinRole::relocatable}) {
    for (int files = *rc::gen::inRange(0, 3); files > 0; --files) {
      Fatbin& fatbin = fatbins.emplace_back(Fatbin{{}, role});
      for (int images = *rc::gen::inRange(0, 4); images > 0; --images) {
        fatbin.images.push_back({*rc::gen::element(CodeForm::machine, CodeForm::ptx, CodeForm::link_time),
                                 *rc::gen::inRange(30, 130), *rc::gen::element<std::string>("", "a", "f")});
      }
    }
  }
  return fatbins;
}

}  // namespace

TEST_CASE("fatbin: what is written is read back, from memory and from a file") {
  const ScratchFolder folder(temporary_root());
  CHECK(rc::check([&] {
    const Fatbins fatbins = some_fatbins();
    const std::string library = library_with(fatbins);
    write_file(folder.path() / "a.so", library);
    RC_ASSERT(parse_fatbins(library) == fatbins && read_fatbins(folder.path() / "a.so") == fatbins);
  }));
  CHECK((try_read_fatbins(folder.path()).empty() && try_read_fatbins(folder.path() / "absent").empty()));
}

TEST_CASE("fatbin: a library that is cut short is refused, and a changed byte does no harm") {
  CHECK(rc::check([] {
    std::string library = library_with(some_fatbins());
    const size_t at = *rc::gen::resize(100, rc::gen::inRange<size_t>(0, library.size()));
    RC_ASSERT_THROWS_AS(parse_fatbins(library.substr(0, at)), ElfError);
    library[at] = *rc::gen::arbitrary<char>();
    try {
      RC_ASSERT(parse_fatbins(library).size() <= library.size() / 16);
    } catch (const ElfError& error) {
      RC_ASSERT(search("^(is|has) ", error.what()).has_value());
    }
  }));
}

}  // namespace opsbuild
