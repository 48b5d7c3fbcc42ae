#include "report/doctor.hpp"

#include <fmt/format.h>

#include "support/console.hpp"

namespace opsbuild {
namespace {

std::string package_details(const PackageVerdict& verdict) {
  if (!verdict.is_of_interest()) return ", with no library that uses torch or CUDA";
  return verdict.made_for.empty() ? "" : ", made for " + verdict.made_for;
}

}  // namespace

Strings Checkup::broken() const {
  Strings names;
  for (const PackageVerdict& verdict : packages) {
    if (verdict.problem) names.push_back(verdict.package.name);
  }
  for (const PrefixItem& op : ops) {
    if (op.status != Status::ready) append_new(names, op.name);
  }
  return names;
}

std::string checkup_text(const Checkup& checkup, Colours colours) {
  const Host& host = checkup.host;
  Strings gpus;
  for (const int gpu : host.gpus) append_new(gpus, Arch{gpu, ""}.capability());
  std::string text = fmt::format(
      "Python {}{}, {}{}, {}\n", host.python, host.abiflags, host.torch.empty() ? "no torch" : "torch " + host.torch,
      host.torch_cuda.empty() ? "" : " with CUDA " + host.torch_cuda,
      gpus.empty() ? "no GPU (name GPUs to judge for with --arch)" : "GPU " + join_prose(gpus));
  size_t width = 24;
  for (const PackageVerdict& verdict : checkup.packages)
    width = std::max(width, verdict.package.name.size() + verdict.package.version.size() + 4);
  std::vector<std::pair<Problem, std::string>> problems;
  const auto row = [&](const std::string& name, const std::string& label, const std::string& status,
                       const std::string& details, const std::optional<Problem>& problem) {
    const std::string shown = colours == Colours::on ? paint(status, problem ? Colour::red : Colour::green) : status;
    text += fmt::format("{:.<{}} {}{}\n", label + " ..", std::min<size_t>(width, 48), shown, details);
    if (problem) problems.emplace_back(*problem, name);
  };
  for (const PackageVerdict& verdict : checkup.packages) {
    const InstalledPackage& package = verdict.package;
    row(package.name, package.name + " " + package.version, health_name(verdict.health), package_details(verdict),
        verdict.problem);
  }
  for (const PrefixItem& op : checkup.ops) row(op.name, "op " + op.name, status_name(op.status), "", op.problem);
  if (checkup.packages.empty() && checkup.ops.empty()) text += "no installed library uses torch or CUDA\n";
  for (const auto& [problem, names] : group_by_cause(problems))
    text += "\n" + join(names, ", ") + ": " + spelled_out(problem);
  return text;
}

nlohmann::ordered_json package_json(const PackageVerdict& verdict) {
  using Ordered = nlohmann::ordered_json;
  const InstalledPackage& package = verdict.package;
  auto json = with_problem<Ordered>(
      {{"name", package.name}, {"version", package.version}, {"status", health_name(verdict.health)}}, verdict.problem);
  json["made_for"] = text_or_null(verdict.made_for);
  json["libraries"] = Ordered::array();
  for (const LibraryVerdict& library : verdict.libraries) {
    json["libraries"].push_back({{"path", library.path.string()},
                                 {"gpu_archs", library.gpu_archs},
                                 {"reason", text_or_null(library.problem.value_or(Problem()).cause)}});
  }
  return json;
}

std::string checkup_json(const Checkup& checkup) {
  using Ordered = nlohmann::ordered_json;
  Ordered json = {{"schema", 1}, {"packages", Ordered::array()}, {"ops", Ordered::array()}};
  for (const PackageVerdict& verdict : checkup.packages) json["packages"].push_back(package_json(verdict));
  for (const PrefixItem& op : checkup.ops) {
    json["ops"].push_back(with_problem<Ordered>(
        {{"name", op.name}, {"prefix", op.prefix.string()}, {"status", status_name(op.status)}}, op.problem));
  }
  return json.dump(2, ' ', false, Ordered::error_handler_t::replace) + "\n";
}

}  // namespace opsbuild
