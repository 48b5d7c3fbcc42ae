#include "report/report.hpp"
#include "support/json.hpp"

namespace opsbuild {
namespace {

// Keys stay in the order written, which is the order of importance.
using Object = nlohmann::ordered_json;

Object or_null(const std::string& text) {
  return text.empty() ? Object() : Object(text);
}

Object machine_json(const Report& report) {
  const Machine& machine = report.machine;
  const Torch& torch = machine.torch;
  const Compiler& compiler = machine.compiler;
  const Toolkit& toolkit = machine.toolkit;
  Object json;
  json["torch"] = with_problem<Object>({{"version", or_null(torch.version)},
                                        {"path", or_null(torch.root)},
                                        {"cuda", or_null(torch.cuda)},
                                        {"hip", or_null(torch.hip)},
                                        {"cxx11_abi", torch.cxx11_abi},
                                        {"gpu_archs", arch_texts(torch.archs)}},
                                       torch.problem);
  json["python"] =
      with_problem<Object>({{"version", or_null(machine.python.version)}, {"path", or_null(machine.python.executable)}},
                           machine.python.problem);
  json["compiler"] = with_problem<Object>({{"name", or_null(compiler.version.empty() ? ""
                                                            : compiler.is_clang      ? "clang"
                                                                                     : "gcc")},
                                           {"version", or_null(compiler.version)},
                                           {"path", or_null(compiler.path)}},
                                          compiler.problem);
  json["ninja"] = with_problem<Object>({{"path", or_null(machine.ninja.path)}}, machine.ninja.problem);
  json["cuda"] = with_problem<Object>({{"version", or_null(toolkit.version)},
                                       {"home", or_null(toolkit.home)},
                                       {"nvcc", or_null(toolkit.nvcc)},
                                       {"host_compiler", or_null(toolkit.host_compiler)}},
                                      report.cuda_problem);
  json["driver"] = with_problem<Object>(
      {{"cuda", or_null(machine.driver.cuda)}, {"path", or_null(machine.driver.library)}}, machine.driver.problem);
  json["gpus"] = Object::array();
  for (const Gpu& gpu : machine.driver.gpus) {
    json["gpus"].push_back(
        {{"index", json["gpus"].size()}, {"name", gpu.name}, {"arch", Arch{gpu.capability, ""}.text()}});
  }
  json["cpu"] = {{"family", machine.cpu.family},
                 {"model", or_null(machine.cpu.model)},
                 {"level", or_null(machine.cpu.level_name())},
                 {"cores", machine.resources.cores}};
  json["system"] = {{"glibc", or_null(machine.runtimes.glibc)},
                    {"glibcxx", or_null(machine.runtimes.glibcxx)},
                    {"memory_bytes", machine.resources.memory_bytes},
                    {"shared_memory_bytes", machine.resources.shared_memory_bytes}};
  json["deepspeed"] =
      with_problem<Object>({{"version", or_null(machine.deepspeed.version)}, {"path", or_null(machine.deepspeed.root)}},
                           report.source_problem);
  return json;
}

Object row_json(const Row& row) {
  Record shown = row.record.value_or(Record());
  if (!row.record && row.op) {
    shown.version = row.op->version;
    shown.abi = abi_name(row.op->abi);
  }
  Object json = with_problem<Object>({{"name", row.name},
                                      {"version", or_null(shown.version)},
                                      {"abi", or_null(shown.abi)},
                                      {"status", status_name(row.status)},
                                      {"compatible", row.compatible},
                                      {"backends", shown.backends},
                                      {"gpu_archs", shown.needs.gpu_archs},
                                      {"tested_on", shown.tested_on},
                                      {"substitute", or_null(row.substitute)},
                                      {"accelerator", or_null(shown.needs.accelerator)},
                                      {"library", or_null(row.library)}},
                                     row.problem);
  if (row.orphan) json["orphan"] = true;
  if (row.is_unrequested) json["unrequested"] = true;
  if (shown.is_dispensable) json["dispensable"] = true;
  json["last_failure"] = nullptr;
  if (row.last_failure)
    json["last_failure"] = with_problem<Object>({{"log", or_null(row.last_failure->log)}}, row.last_failure->problem);
  return json;
}

Object group_json(const GroupRow& group) {
  return with_problem<Object>({{"name", group.name},
                               {"release", or_null(group.tool.release)},
                               {"status", status_name(group.status)},
                               {"entries", group.current.size()},
                               {"fitting", group.fitting.size()},
                               {"gpu_archs", group.gpu_archs()},
                               {"unrequested", group.is_incidental}},
                              group.problem);
}

}  // namespace

std::string report_json(const Report& report) {
  Object json = {{"schema", 1},
                 {"opsbuild", OPSBUILD_VERSION},
                 {"prefix", or_null(report.prefix)},
                 {"machine", machine_json(report)},
                 {"ops", Object::array()}};
  for (const Row& row : report.rows) json["ops"].push_back(row_json(row));
  for (const GroupRow& group : report.groups) json["groups"].push_back(group_json(group));
  for (const PackageVerdict& verdict : report.packages)
    json["packages"].push_back(with_problem<Object>({{"name", verdict.package.name}}, verdict.problem));
  return json.dump(2, ' ', false, Object::error_handler_t::replace) + "\n";
}

}  // namespace opsbuild
