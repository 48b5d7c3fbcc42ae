#include "build/private_parts.hpp"

#include <fmt/format.h>

#include "prefix/sharing.hpp"
#include "support/console.hpp"

namespace opsbuild {

std::string without_folders(const std::string& library, const Candidate& candidate) {
  const Op& op = candidate.plan->op;
  CompiledCode code{
      .own = candidate.inputs.own, .system = candidate.inputs.system, .flags = {}, .is_call = op.is_call()};
  for (const Compile& compile : candidate.plan->compiles) {
    append(code.flags, compile.argv);
    // The text of a `load_inline` has the path that torch would have given it.
    if (!op.call.folder.empty()) code.other_paths.insert(op.call.folder / fs::path(compile.source).filename());
  }
  std::string shared = without_source_folders(library, code);
  if (op.is_call() && shared != library)
    print_remark(fmt::format("note: the messages of `{}` name source files without their folders", op.name));
  return shared;
}

void remember_unlisted_folders(const Candidate& candidate) {
  std::set<std::string> folders = {candidate.plan->op.origin.file};
  for (const Snapshot* files : {&candidate.inputs.own, &candidate.inputs.system}) {
    for (const auto& file : *files) folders.insert(file.first.substr(0, file.first.rfind('/')));
  }
  std::ranges::for_each(folders, remember_unlisted_names);
}

}  // namespace opsbuild
