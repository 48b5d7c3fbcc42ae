// The command's side of the rules that the loader has too. tests/scenarios/test_twins.py holds the loader to the same
// files of cases, and fit_test.cpp has the rule of fit.
#include <pwd.h>
#include <unistd.h>

#include <array>

#include "invocation/hidden_flags.hpp"
#include "prefix/entry.hpp"
#include "support/json.hpp"
#include "support/process.hpp"
#include "testing.hpp"

namespace opsbuild {
namespace {

Json twin_cases(const std::string& name) {
  return Json::parse(read_file(TEST_DATA "/twins/" + name + ".json"));
}

void check_verdicts(const std::string& name, const std::function<RecordFault(const std::string&)>& fault_of) {
  const Json data = twin_cases(name);
  for (const Json& item : data["cases"]) {
    INFO(item["name"]);
    Json record = data["record"];
    record.merge_patch(item["change"]);
    const auto fault = static_cast<size_t>(fault_of(record.dump()));
    CHECK(std::array{"whole", "damaged", "too_new"}.at(fault) == item["verdict"].get<std::string>());
  }
}

}  // namespace

TEST_CASE("twins: which records are whole") {
  check_verdicts("records", [](const std::string& text) { return parse_record(text).fault; });
}

TEST_CASE("twins: which entries are whole") {
  EntryRecord record;
  check_verdicts("entries", [&](const std::string& text) { return parse_entry(text, record); });
}

TEST_CASE("twins: how bytes are stored, and their checksum") {
  const ScratchFolder folder(temporary_root());
  const Json data = twin_cases("bytes");
  for (const Json& item : data["cases"]) {
    const std::string hex = item["hex"];
    INFO(hex);
    std::string bytes;
    for (size_t i = 0; i < hex.size(); i += 2) bytes += static_cast<char>(std::stoi(hex.substr(i, 2), nullptr, 16));
    CHECK(Json::parse(stored_text(Json(bytes))).get<std::string>() == item["stored"].get<std::string>());
    CHECK(parse_json(item["stored"].dump()).get<std::string>() == bytes);
    write_file(folder.path() / "file", bytes);
    CHECK(checksum_file(folder.path() / "file").value().text() == item["checksum"].get<std::string>());
  }
}

TEST_CASE("twins: how flags and folders are hidden") {
  const Json data = twin_cases("hidden");
  for (const Json& item : data["cases"]) {
    INFO(item["name"]);
    const Dialect dialect = item["dialect"] == "nvcc" ? Dialect::nvcc : Dialect::cc;
    for (const char* key : {"flags", "hidden"})
      CHECK(hidden_flags(dialect, item[key]) == item["hidden"].get<Strings>());
  }
}

TEST_CASE("twins: the prefixes that OPSBUILD_PREFIX names") {
  const std::string home = variable("HOME");
  const Json data = twin_cases("prefix_search");
  for (const Json& item : data["cases"]) {
    INFO(item["name"]);
    setenv("OPSBUILD_PREFIX", item["value"].get<std::string>().c_str(), 1);
    setenv("HOME", item["home"].get<std::string>().c_str(), 1);
    Strings wanted = item["prefixes"];
    for (std::string& path : wanted) {
      path = replace_all(replace_all(path, "{cwd}", fs::current_path().native()), "{own_home}",
                         getpwuid(getuid())->pw_dir);
    }
    const Paths found = variable_paths("OPSBUILD_PREFIX");
    CHECK(Strings(found.begin(), found.end()) == wanted);
  }
  unsetenv("OPSBUILD_PREFIX");
  setenv("HOME", home.c_str(), 1);
}

TEST_CASE("twins: a library's name, build id and symbol versions") {
  const ScratchFolder folder(temporary_root());
  const Json data = twin_cases("elf");
  for (const auto& file : data["files"].items())
    write_file(folder.path() / file.key(), file.value().get<std::string>());
  for (const Json& item : data["cases"]) {
    INFO(item["flags"]);
    Strings argv = {find_program("c++"), "-shared", "-fPIC", "a.cpp", "-o", "a.so"};
    append(argv, item["flags"].get<Strings>());
    REQUIRE(run({argv, folder.path()}).ok());
    const Elf elf = read_elf(folder.path() / "a.so", Symbols::skip);
    CHECK(elf.soname == item["soname"].get<std::string>());
    CHECK(elf.build_id == item["build_id"].get<std::string>());
    CHECK(elf.defined_versions == item["versions"].get<Strings>());
  }
}

}  // namespace opsbuild
