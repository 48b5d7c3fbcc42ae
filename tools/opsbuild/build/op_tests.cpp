#include "build/op_tests.hpp"

#include <fmt/format.h>

#include "machine/driver_stub.hpp"
#include "prefix/variants.hpp"
#include "support/dependencies.hpp"

namespace opsbuild {

LoadTest load_test_of(const Record& record, const std::vector<Prefix>& prefixes, const Host& host) {
  // CUDA code may end badly only for want of a GPU, and a fault in code that the user cannot edit must not stop them.
  LoadTest test{.library = prefixes.front().library(record),
                .module = record.module,
                .runs_exit_handlers = record.needs.cuda.empty() && record.is_editable()};
  if (record.preloads.empty()) return test;
  Host its_host = host;
  its_host.accelerator = record.needs.accelerator;
  for (const std::string& op : record.preloads) {
    for (const Prefix& prefix : prefixes) {
      const std::vector<Record> records = prefix.read_records(op).records;
      const std::optional<Record> chosen =
          records.empty() ? std::nullopt : choose_record(with_outdated_marked(records, prefix), its_host, "").record;
      if (!chosen) continue;
      test.preloads.push_back(prefix.library(*chosen));
      break;
    }
  }
  return test;
}

bool lacks_driver(const fs::path& library, const Platform& platform) {
  const auto is_missing_driver = [](const Dependency& found) {
    return found.name == kDriverLibrary && found.file.empty();
  };
  return std::ranges::any_of(
      added_dependencies(library, platform.runtimes.libraries, platform.torch.nvidia_dirs, Symbols::skip),
      is_missing_driver);
}

void prepare_process(LoadTest& test, const Machine& machine, const fs::path& build_dir) {
  test.environment = environment_for(test.library, machine);
  const fs::path stub = lacks_driver(test.library, machine) ? driver_stub(machine, build_dir) : fs::path();
  if (!stub.empty()) test.preloads.insert(test.preloads.begin(), stub);
}

Check check_of(const Record& record, const std::optional<fs::path>& script, const std::vector<Prefix>& prefixes,
               const Host& host) {
  Check check{record.name, script};
  for (const Prefix& prefix : prefixes) check.prefixes.push_back(prefix.root());
  const std::vector<int> capabilities = misfit(record.needs, host, "") ? std::vector<int>() : usable_gpus(host);
  const Strings names = split(variable("CUDA_VISIBLE_DEVICES"), ", ");
  Strings usable;
  for (size_t index = 0; index < host.gpus.size(); ++index) {
    if (!has_item(capabilities, host.gpus[index])) continue;
    usable.push_back(index < names.size() ? names[index] : std::to_string(index));
  }
  if (usable.empty() || usable.size() < host.gpus.size()) check.gpus = join(usable, ",");
  return check;
}

bool failed_for_want_of_a_gpu(const Check& check, const TestResult& result, const Record& record) {
  if (check.gpus != "") return false;
  const bool has_only_gpu_code = !has_item(record.backends, "cpu");
  return search(
             "Found no NVIDIA driver|No CUDA GPUs are available|not compiled with CUDA|no CUDA-capable device|"
             "driver version is insufficient|NVIDIA driver on your system is too old",
             result.output) ||
         (has_only_gpu_code && search("cuda\\.(is_available|device_count)|from the 'CPU' backend", result.output));
}

Problem explain_check(const Check& check, const TestResult& result) {
  const Strings lines = split(result.output, "\n");
  constexpr size_t kShownLines = 12;
  std::string said;
  for (size_t i = lines.size() - std::min(lines.size(), kShownLines + 1); i + 1 < lines.size(); ++i) {
    said += "\n  " + lines[i].substr(0, 500);
  }
  if (!check.script) {
    return {fmt::format("loading it with its on_load file {}{}", lines.back(), said),
            "mend that file, and build again"};
  }
  return {fmt::format("its check {} {}{}", check.script->string(), lines.back(), said),
          "mend the op or its check; the op's results on this machine are not to be trusted"};
}

}  // namespace opsbuild
