#include "model/op.hpp"

#include <set>

#include "invocation/meaning.hpp"
#include "support/hash.hpp"

namespace opsbuild {
namespace {

void add_declared_flags(const Settings& settings, std::vector<DeclaredFlags>& lists) {
  const auto add = [&](const char* key, const char* option, Strings items) {
    for (std::string& item : items) item.insert(0, option);
    lists.push_back({key, items});
  };
  add("defines", "-D", settings.defines);
  add("include_dirs", "-I", settings.include_dirs);
  add("cxx_flags", "", settings.cxx_flags);
  add("c_flags", "", settings.c_flags);
  add("nvcc_flags", "", settings.nvcc_flags);
  add("link_flags", "", settings.link_flags);
  for (const Group& group : settings.groups) add_declared_flags(group.settings, lists);
}

Project project_of(const Op& op, const Settings& settings) {
  Project project{.origin = op.origin,
                  .root = op.root,
                  .has_stable_abi = op.abi == Abi::stable,
                  .has_cuda_table = op.cuda.has_value(),
                  .takes_cpu_level = !op.is_call() && !op.runtime_dispatch};
  add_declared_flags(settings, project.declared_flags);
  return project;
}

}  // namespace

std::string abi_name(Abi abi) {
  return abi == Abi::stable ? "stable" : abi == Abi::torch ? "torch" : "python";
}

Settings merged(Settings first, const Settings& second) {
  for (const ListKey& key : kListKeys) append(first.*key.member, second.*key.member);
  append(first.as_typed, second.as_typed);
  append(first.as_found, second.as_found);
  append(first.groups, second.groups);
  std::set<std::string> seen(first.exclude.begin(), first.exclude.end());
  Strings distinct;
  for (const std::string& source : first.sources) {
    if (seen.insert(source).second) distinct.push_back(source);
  }
  first.sources = std::move(distinct);
  return first;
}

Settings settings_with_cuda(const Op& op) {
  return op.cuda ? merged(op.settings, *op.cuda) : op.settings;
}

Settings settings_without_cuda(const Op& op) {
  return op.no_cuda.as_typed.empty() ? op.settings : merged(op.settings, op.no_cuda);
}

Project project_with_cuda(const Op& op) {
  return project_of(op, settings_with_cuda(op));
}

Project project_without_cuda(const Op& op) {
  Project project = project_of(op, settings_without_cuda(op));
  project.is_built_without_cuda = true;
  return project;
}

Strings linked_libraries(const Settings& settings) {
  Strings names = settings.libraries;
  append(names, Invocation(Dialect::cc, settings.link_flags).values(Role::library));
  return names;
}

bool uses_limited_python_api(const Settings& settings) {
  Strings defines = Invocation(Dialect::cc, settings.cxx_flags).values(Role::define);
  append(defines, settings.defines);
  return std::ranges::count(defines, "Py_LIMITED_API", macro_name) > 0;
}

// Prefixes store this hash, and a different one makes their ops stale. So a key adds to it only when it is set, and
// one that a later release brings leaves the hashes of older manifests as they are.
std::string entry_hash(const Op& op) {
  Strings words = op.settings.as_typed;
  const auto add = [&](const std::string& key, const std::string& value) {
    if (!value.empty()) append(words, {key, value});
  };
  add("version", op.version);
  add("abi", abi_name(op.abi));
  add("fallback_abi", op.fallback_abi ? abi_name(*op.fallback_abi) : "");
  add("module", op.module);
  add("jit_name", op.jit_name);
  add("on_load", op.on_load.empty() ? "" : relative_to(op.root, op.on_load));
  add("min_torch", op.min_torch);
  add("min_arch", op.min_arch);
  add("runtime_dispatch", op.runtime_dispatch ? "true" : "");
  add("cuda", op.cuda ? hash_words(op.cuda->as_typed) : "");
  add("no_cuda", op.no_cuda.as_typed.empty() ? "" : hash_words(op.no_cuda.as_typed));
  add("import_name", op.import_name);
  add("jit_package", op.jit_package);
  add("dispensable", op.is_dispensable ? "true" : "");
  return hash_words(words);
}

std::string matches_hash(const Op& op) {
  Strings words = op.settings.as_found;
  if (op.cuda) append(words, op.cuda->as_found);
  append(words, op.no_cuda.as_found);
  return hash_words(words);
}

}  // namespace opsbuild
