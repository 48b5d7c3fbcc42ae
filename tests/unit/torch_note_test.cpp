#include "support/torch_note.hpp"

#include <elf.h>

#include "testing.hpp"

namespace opsbuild {
namespace {

// A header, that content, and a table with only the section of names.
std::string file_with_sections(const std::string& content) {
  Elf64_Ehdr header = {};
  std::memcpy(header.e_ident, ELFMAG "\x02", SELFMAG + 1);
  header.e_shoff = sizeof header + content.size();
  header.e_shnum = 2;
  header.e_shstrndx = 1;
  std::array<Elf64_Shdr, 2> sections = {};
  sections[1].sh_offset = offsetof(Elf64_Ehdr, e_entry);  // any zero byte will do for the names
  sections[1].sh_size = 1;
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) + content +
         std::string(reinterpret_cast<const char*>(sections.data()), sizeof sections);
}

TorchNote any_note() {
  return {*text_of("2.1+cu\"\\"), *text_of("0af"), *text_of("13."), *rc::gen::arbitrary<bool>()};
}

TEST_CASE("a library gives back the last note of a torch that it got, and keeps its content") {
  CHECK(rc::check([] {
    const std::string plain = file_with_sections(*rc::gen::arbitrary<std::string>());
    const TorchNote first = any_note();
    const TorchNote second = any_note();
    const std::string noted = with_torch_note(plain, first);
    RC_ASSERT(!torch_note_in(plain).has_value());
    RC_ASSERT(torch_note_in(noted) == first);
    RC_ASSERT(with_torch_note(noted, first) == noted);
    RC_ASSERT(torch_note_in(with_torch_note(noted, second)) == second);
    RC_ASSERT(std::string_view(noted).substr(sizeof(Elf64_Ehdr)).starts_with(plain.substr(sizeof(Elf64_Ehdr))));
  }));
}

TEST_CASE("a damaged library either takes a note of its torch, or is left as it is") {
  CHECK(rc::check([] {
    std::string bytes = with_torch_note(file_with_sections(""), any_note());
    for (int i = 0; i < 8; ++i) bytes[*rc::gen::inRange<size_t>(0, bytes.size())] = *rc::gen::arbitrary<char>();
    if (*rc::gen::arbitrary<bool>()) bytes.resize(*rc::gen::inRange<size_t>(0, bytes.size()));
    const TorchNote note = any_note();
    const std::string noted = with_torch_note(bytes, note);
    RC_ASSERT(noted == bytes || torch_note_in(noted) == note);
  }));
}

}  // namespace
}  // namespace opsbuild
