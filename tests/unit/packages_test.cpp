#include <fmt/format.h>

#include "packages/alternatives.hpp"
#include "packages/gpus.hpp"
#include "packages/metadata.hpp"
#include "support/symbol_table.hpp"
#include "testing.hpp"

namespace opsbuild {
namespace {

InstalledPackage package_requiring(const std::string& requirement, const std::string& version = "1.0") {
  return {.name = "demo", .version = version, .requirements = {"torchvision==0.1", requirement}};
}

TEST_CASE("a RECORD gives back its libraries, whatever their names hold") {
  CHECK(rc::check([] {
    std::string text = "demo/__init__.py,sha256=a.so,3\r\n";
    std::vector<InstalledFile> written;
    for (const std::string& stem : *rc::gen::container<Strings>(text_of("a/ ,\".so"))) {
      written.push_back({"d" + stem + *rc::gen::element<std::string>(".so", ".so.1.2"), stem.size()});
      text += fmt::format("\"{}\",sha256=x,{}\n", replace_all(written.back().path, "\"", "\"\""), stem.size());
      text += fmt::format("\"{}.so.txt\",,\n", replace_all(stem, "\"", "\"\""));
    }
    const RecordedFiles read = parse_record_file(text);
    RC_ASSERT(read.fault.empty());
    RC_ASSERT(read.libraries == written);
  }));
}

TEST_CASE("any text is a RECORD with a fault, or one whose libraries are named as such") {
  CHECK(rc::check([] {
    for (const InstalledFile& file : parse_record_file(*text_of(",,\n\r\".so1")).libraries)
      RC_ASSERT(is_named_as_library(file.path.native()));
  }));
  CHECK(parse_record_file("a.py,,\nb.so,sha2").fault == "is cut short");
  CHECK(parse_record_file("a.py\nb.so,,\n").fault == "has no path, hash and size in line 1");
  CHECK(parse_record_file("\n").fault == "is empty");
}

TEST_CASE("a package's requirements and its label tell its torch") {
  for (const auto& [requirement, pinned] : std::map<std::string, std::string>{{"torch==2.10.0", "2.10.0"},
                                                                              {"Torch (==2.11.*)", "2.11"},
                                                                              {"torch~=2.9.1; os_name != 'nt'", "2.9"},
                                                                              {"torch <2.10, >=2.9.0", "2.9"},
                                                                              {"torch>=2.3,<2.16", ""},
                                                                              {"torch", ""}}) {
    CHECK(torch_pinned_by(package_requiring(requirement)) == pinned);
    if (!pinned.empty()) CHECK_FALSE(accepts_torch(package_requiring(requirement), "2.12.0"));
    CHECK(accepts_torch(package_requiring(requirement),
                        pinned.empty() ? "2.12.0" : pinned + (pinned.size() < 5 ? ".1" : "+cpu")));
  }
  for (const char* label : {"cu12torch2.10cxx11abiTRUE", "cu.12.8.torch.2.10", "pt2.10.0cu130", "pt210cu128"})
    CHECK(torch_pinned_by(package_requiring("numpy", fmt::format("2.8.3+{}", label))) == "2.10");
  CHECK_FALSE(accepts_torch(package_requiring("numpy"), "2.10.0"));
  CHECK(torch_named_in("torchcodec/libscript25.so").empty());
}

TEST_CASE("libraries are alternatives if their paths differ only in versions and devices") {
  CHECK(family_of_library("b/libb_cpu.so") == family_of_library("b/libb_cuda128.so"));
  CHECK(family_of_library("m/torch-2.9/libm.so") == family_of_library("m/torch-2.10/libm.so"));
  CHECK(family_of_library("a/_C.cpython-310-x86_64-linux-gnu.so") == family_of_library("a/_C.abi3.so"));
  CHECK(family_of_library("s/_scatter_cuda.so") != family_of_library("s/_segment_cuda.so"));
}

TEST_CASE("three lists of architectures show a library that chooses its kernels") {
  const auto file_for = [](int number) { return GpuFile{{{{CodeForm::machine, number}}}}; };
  CHECK_FALSE(chooses_kernels_by_gpu({file_for(80), file_for(90), file_for(80)}));
  CHECK(chooses_kernels_by_gpu({file_for(75), file_for(80), file_for(90)}));
}

TEST_CASE("a library's hash table finds just the symbols that reading all of them gives") {
  const std::string maps = read_file("/proc/self/maps");
  const MappedFile file(search("/.*/libc\\.so[.0-9]*$", maps).value()[0]);
  const Elf elf = parse_elf(file.bytes(), Symbols::read);
  SymbolTable table = symbol_table_in(file.bytes());
  const std::vector<std::string_view> undefined = table.undefined();
  CHECK(Strings(undefined.begin(), undefined.end()) == elf.undefined);
  // glibc may have the older form of table too.
  for (bool is_last = false; !is_last; table.gnu_hash = {}) {
    is_last = table.gnu_hash.empty() || table.sysv_hash.empty();
    const auto is_found = [&](const std::string& name) { return table.defines(HashedSymbol(name)); };
    CHECK(std::ranges::all_of(elf.defined, is_found));
    CHECK(std::ranges::none_of(elf.undefined, is_found));
    CHECK_FALSE(is_found("mallo"));
  }
}

}  // namespace
}  // namespace opsbuild
