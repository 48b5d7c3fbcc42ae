#include "sources/deepspeed/builders.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "invocation/meaning.hpp"
#include "machine/child_result.hpp"
#include "machine/compiler.hpp"
#include "machine/libraries.hpp"
#include "prefix/ownership.hpp"
#include "support/console.hpp"
#include "support/glob.hpp"
#include "support/hash.hpp"
#include "support/installation.hpp"
#include "support/quoting.hpp"

namespace opsbuild {
namespace {

constexpr const char* kBuildersScript = "python/opsbuild/_deepspeed/read_builders.py";

// A hash of all that the answer depends on: the question, our scripts, DeepSpeed's files, other packages and variables.
std::string answer_key(const Json& question, const Machine& machine) {
  const fs::path script = own_file(kBuildersScript);
  Strings words = {to_text(question), machine.deepspeed.root, machine.deepspeed.version, machine.torch.version, script};
  for (const fs::path& file : glob(script.parent_path().parent_path(), "_[djrs]*/*.*"))
    words.push_back(hash_file(file));
  Globber globber;
  for (const char* pattern : {"ops/op_builder/**/*.py", "**/*.cpp", "**/*.h"}) {
    for (const fs::path& file : globber.expand(machine.deepspeed.root, pattern)) words.push_back(hash_file(file));
  }
  for (const fs::path& package : list_folder(machine.python.site_packages)) {
    if (package.extension() == ".dist-info") words.push_back(package);
  }
  Strings variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (search("^(DS_|CUTLASS_|CCL_|NCCL_(HOME|ROOT)|OPSBUILD_NO_JOIN=)", *entry) &&
        !search("^DS_ACCELERATOR=", *entry)) {
      variables.emplace_back(*entry);
    }
  }
  std::sort(variables.begin(), variables.end());
  append(words, variables);
  return hash_words(words);
}

Json ask_builders(const Json& question, const SourceContext& context, const fs::path& scratch) {
  const Machine& machine = context.machine;
  print_progress("reading DeepSpeed's op builders");
  Command command{{machine.python.executable, own_file(kBuildersScript), to_text(question, -1)}, scratch};
  command.timeout_s = 10 * probe_timeout_s();
  // Older builders know of CUTLASS only through this variable.
  const Package cutlass = find_package("cutlass", machine);
  if (variable("CUTLASS_PATH").empty() && !cutlass.include_dirs.empty()) {
    command.environment["CUTLASS_PATH"] = cutlass.include_dirs[0].parent_path();
  }
  const Outcome outcome = context.run_script(command);
  if (std::optional<Json> answer = find_result(outcome.output)) return std::move(*answer);
  throw Error({fmt::format("DeepSpeed {} cannot be asked for its ops: importing it {}", machine.deepspeed.version,
                           outcome.summary()),
               fmt::format("mend that first; `{}{} -c 'import deepspeed'` shows it",
                           machine.deepspeed.falls_back_to_cpu
                               ? "DS_ACCELERATOR=" + question["accelerator"].get<std::string>() + " "
                               : "",
                           shell_quote(machine.python.executable.string()))});
}

Origin deepspeed_origin(const DeepSpeed& deepspeed) {
  return {.defined_by = DefinedBy::package,
          .file = deepspeed.root / "__init__.py",
          .package = "DeepSpeed",
          .package_version = deepspeed.version};
}

// `as_typed` stays empty. The flags follow from the builders' files, which count as inputs, and from the options.
Op read_builder_op(const Json& entry, const std::string& accelerator, const DeepSpeed& deepspeed) {
  // Our own source that some ops get lies here. A new opsbuild must not make those ops stale.
  static const fs::path kOwnFolder = own_file(kBuildersScript).parent_path();
  Op op;
  op.module = entry.at("name");
  op.name = kDeepSpeedOps + op.module;
  op.version = deepspeed.version;
  op.abi = Abi::python;
  op.min_arch = entry.value("min_arch", "");
  for (const ListKey& key : kListKeys) op.settings.*key.member = entry.value(key.name, Strings());
  if (entry.value("cuda_left_out", false)) op.cuda.emplace();

  op.origin = deepspeed_origin(deepspeed);
  op.root = deepspeed.root;
  op.linked_folders = {{"opsbuild.deepspeed", deepspeed.root}};
  op.joined = {entry.value("joined", Strings()), entry.value("joined_text", "")};
  op.extra_inputs = entry.value("builder_files", Strings());
  op.system_folders = {kOwnFolder};

  if (entry.contains("cause")) op.obstacle = {entry["cause"], entry.at("fix")};
  op.is_placeholder = !entry.value("exists", true);
  op.is_optional = true;
  op.needs_cuda = entry.value("with_cuda", false);

  op.keeps_unused_libraries = false;  // builders name CUDA's libraries for ops that call none of them
  op.needs = {{"deepspeed", deepspeed.version}, {"accelerator", accelerator}};
  if (entry.value("without_bf16", false)) op.needs["without_bf16"] = "true";

  op.companions = entry.value("companions", Strings());
  op.preloads = entry.value("preloads", Strings());
  op.substitute = entry.value("substitute", "");
  op.is_served_to_package = true;
  return op;
}

// Empty if the answer is damaged, or is from another DeepSpeed.
std::vector<Op> read_answer(const Json& answer, const DeepSpeed& deepspeed) {
  std::vector<Op> ops;
  try {
    if (answer.at("root") != deepspeed.root.string() || answer.at("version") != deepspeed.version) return {};
    for (const Json& entry : answer.at("ops"))
      ops.push_back(read_builder_op(entry, answer.at("accelerator"), deepspeed));
  } catch (const Json::exception&) {
    return {};
  }
  return ops;
}

// Describes the machine that the builders are to see.
Json question_for(const std::string& accelerator, const SourceContext& context, const fs::path& scratch) {
  const Machine& machine = context.machine;
  const GpuTargets& gpus = context.targets.gpus;
  const bool has_cuda = machine.cuda_wanted && accelerator == "cuda";
  const std::string cuda = machine.toolkit.problem ? machine.torch.cuda : machine.toolkit.version;
  const Strings cpu_flags = instruction_set_flags({Dialect::cc, context.targets.cxx_flags});
  return {{"accelerator", accelerator},
          {"cuda", has_cuda ? cuda : ""},
          {"archs", arch_texts(has_cuda ? gpus.archs : Archs())},
          {"archs_are_guessed", has_cuda && gpus.are_guessed},
          {"cpu_features",
           machine.compiler.problem ? machine.cpu.features : probe_cpu_features(machine.compiler, cpu_flags, scratch)}};
}

}  // namespace

std::vector<Op> read_builders(const std::string& accelerator, const SourceContext& context) {
  const DeepSpeed& deepspeed = context.machine.deepspeed;
  const ScratchFolder scratch(temporary_root());
  const Json question = question_for(accelerator, context, scratch.path());
  const std::string key = answer_key(question, context.machine);

  const fs::path kept_file = context.prefix.builder_notes() / (accelerator + ".json");
  const Json kept = read_builder_note(kept_file);
  std::vector<Op> ops = read_answer(kept, deepspeed);
  const auto in_doubt = [&](const Op& op) { return op.obstacle && has_item(context.needed, op.name); };
  if (!ops.empty() && kept.value("key", Json()) == key && std::ranges::none_of(ops, in_doubt)) return ops;

  Json answer = ask_builders(question, context, scratch.path());
  answer.update({{"key", key}, {"root", deepspeed.root.string()}, {"version", deepspeed.version}});
  if (context.writing == Writing::to_prefix && may_replace_note(kept_file))
    replace_file(kept_file, builder_note_text(answer));
  return read_answer(answer, deepspeed);
}

std::vector<Op> kept_builder_ops(const Prefix& prefix, const DeepSpeed& deepspeed) {
  std::vector<Op> ops;
  for (const fs::path& file : list_folder(prefix.builder_notes())) {
    append(ops, read_answer(read_builder_note(file), deepspeed));
  }
  return ops;
}

}  // namespace opsbuild
