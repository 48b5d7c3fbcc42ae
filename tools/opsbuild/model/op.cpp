#include "model/op.hpp"

#include <set>

#include "support/hash.hpp"

namespace opsbuild {

std::string abi_name(Abi abi) {
  return abi == Abi::stable ? "stable" : abi == Abi::torch ? "torch" : "python";
}

Settings merged(Settings first, const Settings& second) {
  for (const ListKey& key : kListKeys) append(first.*key.member, second.*key.member);
  append(first.as_typed, second.as_typed);
  append(first.as_found, second.as_found);
  std::set<std::string> seen;
  Strings distinct;
  for (const std::string& source : first.sources) {
    if (seen.insert(source).second) distinct.push_back(source);
  }
  first.sources = std::move(distinct);
  return first;
}

Strings linked_libraries(const Settings& settings) {
  Strings names = settings.libraries;
  for (const std::string& flag : settings.link_flags) {
    if (flag.starts_with("-l") && flag.size() > 2) names.push_back(flag.substr(2));
  }
  return names;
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
  return hash_words(words);
}

std::string matches_hash(const Op& op) {
  Strings words = op.settings.as_found;
  if (op.cuda) append(words, op.cuda->as_found);
  return hash_words(words);
}

std::optional<size_t> folder_in_flag(const std::string& flag, const std::string& previous) {
  for (const std::string_view option : {"-I", "-L", "-isystem", "-iquote", "-idirafter"}) {
    if (previous == option) return 0;
    // After -I, "-" is an option of its own, and "=" stands for the system's root.
    if (flag.starts_with(option) && flag.size() > option.size() && !has_text("-=", flag.substr(option.size(), 1))) {
      return option.size();
    }
  }
  return std::nullopt;
}

}  // namespace opsbuild
