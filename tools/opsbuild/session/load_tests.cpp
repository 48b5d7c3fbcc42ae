#include "session/load_tests.hpp"

#include <fmt/format.h>

#include "build/op_tests.hpp"
#include "session/products.hpp"

namespace opsbuild {

void test_libraries(const protocol::TestLibraries& request, Worker& worker) {
  const BuildOptions& options = worker.session.setup().build;
  std::vector<LoadTest> tests;
  for (const auto& [name, library] : request.libraries) {
    worker.note_gpus_of(name, with_intents(try_read_fatbins(library), worker.gpu_files[name]));
    tests.push_back({.library = library});  // it is only opened, since a module's own function may import its package
    prepare_process(tests.back(), worker.machine(), options.build_dir);
  }
  const std::vector<TestResult> results = worker.runner().load(tests);

  size_t next = 0;
  for (const auto& [name, library] : request.libraries) {
    const size_t i = next++;
    if (results[i].ok) continue;
    const std::string symbol = search("undefined symbol: ([^ ,]+)", results[i].output).value_or(Strings(2))[1];
    const auto defines_it = [&](const LoadTest& other) {
      return has_item(try_read_elf(other.library, Symbols::read).value_or(Elf()).defined, symbol);
    };
    if (!symbol.empty() && std::ranges::any_of(tests, defines_it)) continue;
    const FailedWork work = worker.runner().describe(tests[i], results[i], setup_py_origin(fs::current_path()));
    const bool checks = options.checks == Checks::run && !symbol.empty();
    const bool experiments = checks && options.diagnose == Diagnose::by_experiment;
    const Problem problem = with_offer_of_repair(
        experiments ? investigate(work, worker.machine()) : untried_problem(work), worker.session.setup());
    // Nothing but torch can supply a symbol of torch's.
    worker.note(
        {.what = checks && is_torch_cxx_symbol(symbol) ? protocol::Happening::unfit : protocol::Happening::warning,
         .name = name,
         .problem = protocol::Told::of(
             problem.after(fmt::format("`{}` is built, but does not load by itself here: ", name)))});
  }
}

}  // namespace opsbuild
