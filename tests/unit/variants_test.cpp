#include "prefix/variants.hpp"

#include "prefix/in_use.hpp"
#include "testing.hpp"

namespace opsbuild {
namespace {

Record needing(const std::string& glibc, const std::string& cxxabi = "1.3") {
  Record record = usual_record();
  record.build = "demo-" + glibc + cxxabi;
  record.needs.glibc = glibc;
  record.needs.versions = {{"libc.so.6", {"GLIBC_" + glibc}}, {"libstdc++.so.6", {"CXXABI_" + cxxabi}}};
  return record;
}

}  // namespace

TEST_CASE("twins: which builds hold old code") {
  const Json data = Json::parse(read_file(TEST_DATA "/twins/outdated.json"));
  for (const Json& item : data["cases"]) {
    INFO(item["name"]);
    const auto build = [&](const std::string& name) {
      Json parts = {{"record", Json::parse(record_text(usual_record()))}, {"inputs", data["inputs"]}};
      parts["record"]["build"] = "demo-" + name;
      parts.merge_patch(item[name]);
      const ScratchFolder folder(temporary_root());
      write_file(folder.path() / kInputsFile, parts["inputs"].dump());
      return std::pair(parse_record(parts["record"].dump()).record, read_inputs(folder.path()));
    };
    const auto [later, later_inputs] = build("later");
    const auto [earlier, earlier_inputs] = build("earlier");
    CHECK(why_outdated_by(later, later_inputs.get(), earlier, earlier_inputs.get()).empty() != item["outdated"]);
  }
}

TEST_CASE("a build of the same code never takes the place of one that an older system can load") {
  CHECK(rc::check([] {
    const auto minor = [] { return *rc::gen::inRange(8, 12); };
    const std::array numbers = {minor(), minor(), minor(), minor()};
    const Record built = needing("2." + std::to_string(numbers[0]), "1.3." + std::to_string(numbers[1]));
    const Record earlier = needing("2." + std::to_string(numbers[2]), "1.3." + std::to_string(numbers[3]));
    RC_ASSERT(takes_the_place_of(built, earlier) == (numbers[0] <= numbers[2] && numbers[1] <= numbers[3]));
    RC_ASSERT(is_same_variant(built, earlier) == (numbers[0] == numbers[2] && numbers[1] == numbers[3]));
  }));
}

TEST_CASE("an edit that needs a later glibc replaces only what the same system built") {
  Record earlier = needing("2.17");
  Record built = needing("2.36");
  built.outdates = {earlier.build};
  built.built_on = earlier.built_on = "glibc 2.36";
  CHECK(takes_the_place_of(built, earlier));
  earlier.built_on = "glibc 2.28";
  CHECK_FALSE(takes_the_place_of(built, earlier));
}

TEST_CASE("a folder counts as installed unless the op lies in it") {
  Python python;
  python.environment = "/p/.venv";
  const Snapshot files = {{"/p/a.cpp", "1"}, {"/p/.venv/include/b.h", "1"}, {"/usr/local/include/c.h", "1"}};
  CHECK(installed_folders("/p", files, python) == Strings{hidden_folders(".venv/"), hidden_folders("../usr/local/")});
  CHECK(installed_folders("/p/.venv/share", {{"/p/.venv/ops/a.cpp", "1"}}, python).empty());
}

TEST_CASE("a local disk is shared if its machine is an NFS server") {
  const ScratchFolder system("/dev/shm");
  const auto why = [&] { return why_shared(system.path(), system.path()); };
  CHECK(why().empty());
  write_file(system.path() / "proc/net/rpc/nfsd", "io 1 2\nth 0 0\n");
  write_file(system.path() / "var/lib/nfs/etab", "\n");
  CHECK(why().empty());
  write_file(system.path() / "proc/net/rpc/nfsd", "io 1 2\nth 8 0\n");
  CHECK_HAS(why(), "NFS server");
  fs::remove(system.path() / "proc/net/rpc/nfsd");
  write_file(system.path() / "var/lib/nfs/etab", "/srv *(ro)\n");
  CHECK_HAS(why(), "NFS server");
  CHECK_HAS(why_shared("/proc", "/nonexistent"), "not on a local disk");
}

}  // namespace opsbuild
