#include "prefix/entry.hpp"

#include "session/other_compilers.hpp"
#include "testing.hpp"

namespace opsbuild {

TEST_CASE("an entry's record reads back as it was written, and no part of one reads at all") {
  CHECK(rc::check([] {
    EntryRecord record;
    record.tool = {"tool", *text_of("1.+\""), "tool/__init__.py", "1:00000002"};
    record.needs = usual_record().needs;
    record.files["a" + *text_of("a\"\\\n {}.")] = {*rc::gen::arbitrary<uint32_t>(), *rc::gen::arbitrary<uint32_t>()};
    record.notes[*text_of("a\"\\\n/")] = *text_of("a\"\\\n/\xff");
    record.is_incidental = *rc::gen::arbitrary<bool>();
    const std::string text = entry_text(record);
    EntryRecord read;
    RC_ASSERT((parse_entry(text, read) == RecordFault::none));
    RC_ASSERT((is_same_variant(read, record) && read.files == record.files && read.notes == record.notes));
    RC_ASSERT((read.is_incidental == record.is_incidental));
    const std::string part = text.substr(0, *rc::gen::inRange<size_t>(0, text.rfind('}') + 1));
    RC_ASSERT((parse_entry(part, read) == RecordFault::damaged));
  }));
}

TEST_CASE("the folders of entries sort as their times do") {
  CHECK(rc::check([] {
    const int64_t one = *rc::gen::nonNegative<int64_t>();
    const int64_t other = *rc::gen::distinctFrom(rc::gen::nonNegative<int64_t>(), one);
    const Entry entry{entry_folder_name(one, hash_text("a"))};
    RC_ASSERT(entry.published_ns() == one);
    RC_ASSERT((entry.folder.string() < entry_folder_name(other, hash_text("b"))) == (one < other));
  }));
}

TEST_CASE("a compiler is one that is given a file") {
  CHECK(compiler_in({"/usr/local/cuda/bin/nvcc", "k.cu", "-cubin", "-o", "k.cubin"}) == "nvcc");
  CHECK(compiler_in({"x86_64-linux-gnu-g++-12", "-x", "c++", "-"}) == "x86_64-linux-gnu-g++-12");
  CHECK(compiler_in({"gcc", "--version"}).empty());
  CHECK(compiler_in({"cc1plus", "a.cpp"}).empty());
  CHECK(compiler_in({"ncc", "a.c"}).empty());
  CHECK(compiler_in({}).empty());
}

}  // namespace opsbuild
