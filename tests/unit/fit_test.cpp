#include "prefix/fit.hpp"

#include "support/json.hpp"
#include "testing.hpp"

namespace opsbuild {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Host, family, cpu_features, glibc, glibcxx, torch, torch_build, torch_cuda, python,
                                   driver_cuda, gpus, deepspeed, accelerator, abiflags, versions, torch_archs)

TEST_CASE("the cases that the loader is held to as well") {
  const Json data = Json::parse(read_file(TEST_DATA "/twins/fit.json"));
  for (const Json& item : data["cases"]) {
    INFO(item["name"]);
    Json host = data["host"];
    host.update(item.value("host", Json::object()));
    std::vector<Record> records;
    for (const Json& needs : item["needs"]) {
      Json record = Json::parse(record_text(usual_record()));
      record["needs"].update(needs);
      record["cuda_left_out"] = needs.value("cuda_left_out", false);
      record["version"] = std::to_string(records.size());
      records.push_back(parse_record(record.dump()).record);
      if (needs.contains("is_outdated")) records.back().why_outdated = "it is old";
    }
    const Choice choice = choose_record(records, host.get<Host>(), "REBUILD");
    CHECK((choice.record ? std::stoi(choice.record->version) : -1) == item.value("chosen", -1));
    CHECK(choice.problem.value_or(Problem()).cause == item.value("cause", ""));
    CHECK(kind_name(choice.problem.value_or(Problem()).kind) == item.value("kind", ""));
    CHECK_HAS(choice.problem.value_or(Problem()).fix, item.value("fix", ""));
  }
}

}  // namespace opsbuild
