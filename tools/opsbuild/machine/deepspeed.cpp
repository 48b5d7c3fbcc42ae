#include "machine/deepspeed.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "machine/child_result.hpp"
#include "machine/compiler.hpp"
#include "prefix/ownership.hpp"
#include "support/console.hpp"
#include "support/glob.hpp"
#include "support/hash.hpp"
#include "support/installation.hpp"
#include "support/quoting.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

constexpr const char* kHarvestScript = "python/opsbuild/_deepspeed/harvest.py";

std::string planned_accelerator(const Machine& machine) {
  if (std::string named = named_accelerator(machine.deepspeed); !named.empty()) return named;
  // Up to 0.14.0 a DeepSpeed that sees no GPU still takes its cuda accelerator.
  return machine.cuda_wanted || older(machine.deepspeed.version, "0.14.1") ? "cuda" : "cpu";
}

// The answer rests on DeepSpeed's files, variables and other packages, and each of those is in here.
std::string answer_key(const Json& question, const Machine& machine) {
  const fs::path script = own_file(kHarvestScript);
  Strings words = {to_text(question), machine.deepspeed.root, machine.deepspeed.version, machine.torch.version, script};
  for (const fs::path& file : glob(script.parent_path().parent_path(), "_[dj]*/*.py")) words.push_back(hash_file(file));
  Globber globber;
  for (const char* pattern : {"ops/op_builder/**/*.py", "**/*.cpp", "**/*.h"}) {
    for (const fs::path& file : globber.expand(machine.deepspeed.root, pattern)) words.push_back(hash_file(file));
  }
  for (const fs::path& package : list_folder(machine.python.site_packages)) {
    if (package.extension() == ".dist-info") words.push_back(package);
  }
  Strings variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (search("^(DS_|CUTLASS_|CCL_|NCCL_(HOME|ROOT))", *entry) && !search("^DS_ACCELERATOR=", *entry)) {
      variables.emplace_back(*entry);
    }
  }
  std::sort(variables.begin(), variables.end());
  append(words, variables);
  return hash_words(words);
}

Json ask_builders(const Json& question, const Machine& machine, const fs::path& scratch) {
  print_progress("reading DeepSpeed's op builders");
  Command command{{machine.python.executable, own_file(kHarvestScript), to_text(question, -1)}, scratch};
  command.timeout_s = 10 * probe_timeout_s();
  const Outcome outcome = run(command);
  if (std::optional<Json> answer = find_result(outcome.output)) return std::move(*answer);
  throw Error(
      {fmt::format("DeepSpeed {} cannot be asked for its ops: importing it {}", machine.deepspeed.version,
                   outcome.summary()),
       fmt::format(
           "mend that first; `{}{} -c 'import deepspeed'` shows it",
           older(machine.deepspeed.version, "0.14.1") ? "" : "DS_ACCELERATOR=" + machine.deepspeed.accelerator + " ",
           shell_quote(machine.python.executable.string()))});
}

// `as_typed` stays empty. The flags follow from the builders' files, which count as sources, and from the options.
Op read_harvested_op(const Json& entry, const std::string& accelerator, const Machine& machine) {
  Op op;
  op.module = entry.at("name");
  op.name = kDeepSpeedOps + op.module;
  op.version = machine.deepspeed.version;
  op.abi = Abi::python;
  op.manifest = machine.deepspeed.root / "__init__.py";
  op.min_arch = entry.value("min_arch", "");
  for (const ListKey& key : kListKeys) op.settings.*key.member = entry.value(key.name, Strings());
  if (entry.value("cuda_left_out", false)) op.cuda.emplace();
  // GCC's OpenMP runtime comes with torch. Clang's does not.
  if (machine.compiler.is_clang && has_item(op.settings.cxx_flags, "-fopenmp")) {
    append_new(op.settings.link_flags, "-fopenmp");
  }

  Harvested& harvested = op.harvested.emplace();
  harvested.accelerator = accelerator;
  harvested.exists = entry.value("exists", true);
  harvested.needs_cuda = entry.value("with_cuda", false);
  harvested.without_bf16 = entry.value("without_bf16", false);
  harvested.builder_files = entry.value("builder_files", Strings());
  harvested.joined = entry.value("joined", Strings());
  harvested.joined_text = entry.value("joined_text", "");
  harvested.substitute = entry.value("substitute", "");
  harvested.companions = entry.value("companions", Strings());
  harvested.preloads = entry.value("preloads", Strings());
  if (entry.contains("cause")) harvested.obstacle = {entry["cause"], entry.at("fix")};
  return op;
}

// Empty if a kept file has been spoilt.
std::vector<Op> read_answer(const Json& answer, const Machine& machine) {
  std::vector<Op> ops;
  try {
    if (answer.at("root") != machine.deepspeed.root.string() || answer.at("version") != machine.deepspeed.version) {
      return {};
    }
    for (const Json& entry : answer.at("ops"))
      ops.push_back(read_harvested_op(entry, answer.at("accelerator"), machine));
  } catch (const Json::exception&) {
    return {};
  }
  return ops;
}

void require_deepspeed(const Machine& machine) {
  if (machine.torch.problem) throw Error(*machine.torch.problem);
  if (!machine.deepspeed.root.empty()) return;
  const std::string python = machine.python.executable;
  throw Error({"DeepSpeed is not installed for " + python,
               fmt::format("install it with `{} -m pip install deepspeed`, or name another Python with --python",
                           shell_quote(python))});
}

}  // namespace

std::string named_accelerator(const DeepSpeed& deepspeed) {
  return older(deepspeed.version, "0.9.3") ? "" : lowercase(variable("DS_ACCELERATOR"));
}

Manifest harvest_deepspeed(const HarvestRequest& request, Machine& machine) {
  require_deepspeed(machine);
  const std::string accelerator = machine.deepspeed.accelerator = planned_accelerator(machine);
  if (accelerator != "cuda" && accelerator != "cpu") {
    throw usage_error(fmt::format("DS_ACCELERATOR is `{}`, and opsbuild builds only for cuda and cpu", accelerator),
                      "unset it, or set it to one of those");
  }
  const ScratchFolder scratch(temporary_root());
  const bool cuda = machine.cuda_wanted && accelerator == "cuda";
  const Json question = {
      {"accelerator", accelerator},
      {"cuda", !cuda                     ? ""
               : machine.toolkit.problem ? machine.torch.cuda
                                         : machine.toolkit.version},
      {"archs", arch_texts(cuda ? request.archs : Archs())},
      {"archs_are_guessed", cuda && request.archs_are_guessed},
      {"cpu_features", machine.compiler.problem
                           ? machine.cpu.features
                           : probe_cpu_features(machine.compiler, request.cpu_flags, scratch.path())}};

  const std::string key = answer_key(question, machine);
  const fs::path kept_file = request.kept / (accelerator + ".json");
  const Json kept = read_as<Json>(kept_file).value_or(Json());
  std::vector<Op> ops = read_answer(kept, machine);
  const auto in_doubt = [&](const Op& op) { return op.harvested->obstacle && has_item(request.needed, op.name); };
  if (!ops.empty() && kept.value("key", Json()) == key && std::ranges::none_of(ops, in_doubt)) return {ops};

  Json answer = ask_builders(question, machine, scratch.path());
  answer.update({{"key", key}, {"root", machine.deepspeed.root.string()}, {"version", machine.deepspeed.version}});
  if (request.keeps && may_replace_note(kept_file)) replace_file(kept_file, to_text(answer));
  return {read_answer(answer, machine)};
}

std::vector<Op> kept_deepspeed_ops(const fs::path& kept, const Machine& machine) {
  std::vector<Op> ops;
  for (const fs::path& file : list_folder(kept))
    append(ops, read_answer(read_as<Json>(file).value_or(Json()), machine));
  return ops;
}

}  // namespace opsbuild
