#include "report/verdict.hpp"

#include "prefix/inputs.hpp"
#include "prefix/publish.hpp"
#include "testing.hpp"

namespace opsbuild {

TEST_CASE("an op has the first status that applies") {
  const ScratchFolder folder(temporary_root());
  const Prefix prefix(folder.path() / "prefix");
  Op op;
  op.name = "demo";
  op.root = folder.path();
  Machine machine = usual_machine();
  const auto row = [&] { return judge({{"demo"}, {op}}, {prefix, ""}, machine, host_of(machine, {})).at(0); };

  CHECK(row().status == Status::missing);
  record_failure("demo", {"it broke", "mend it"}, "", prefix, folder.path());
  CHECK(row().status == Status::failed);

  const Prefix staged(prefix.staging() / "one");
  Record record = usual_record();
  record.needs.min_torch = "2.10";
  write_file(folder.path() / "a.cpp", "source");
  write_file(staged.library(record), "library");
  write_file(staged.folder(record) / "inputs.json",
             inputs_text({"", entry_hash(op), {{"a.cpp", hash_text("source")}}, {}}));
  record.checksum = checksum_file(staged.library(record)).value();
  fs::create_directories(staged.records_of("demo"));
  publish(staged, record, prefix);
  CHECK((row().status == Status::ready && !row().last_failure));

  record_failure("demo", {"it broke", "mend it"}, "", prefix, folder.path());
  CHECK((row().status == Status::ready && row().last_failure));
  fs::remove(folder.path() / "a.cpp");
  CHECK(row().status == Status::ready);
  write_file(folder.path() / "a.cpp", "edited");
  CHECK(row().status == Status::stale);
  write_file(prefix.library(record), "Library");
  CHECK(row().status == Status::damaged);
  machine.torch.version = "2.9.1";
  CHECK(row().status == Status::mismatch);
}

}  // namespace opsbuild
