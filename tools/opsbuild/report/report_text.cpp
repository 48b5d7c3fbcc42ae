#include <fmt/format.h>

#include "report/report.hpp"
#include "support/console.hpp"

namespace opsbuild {
namespace {

class TextReport {
 public:
  TextReport(const Report& report, Colours colours) : report_(report), machine_(report.machine), colours_(colours) {
    // Where there is nothing else, the bundled ops show what could be built.
    const bool shows_all = report.is_empty();
    for (const Row& row : report.rows) {
      if (shows_all || !row.is_unrequested) rows_.push_back(row);
    }
  }

  std::string write() {
    rule();
    text_ += fmt::format("opsbuild {} C++/CUDA extension op report\n", OPSBUILD_VERSION);
    rule();
    write_table();
    write_problems();
    rule();
    text_ += "General environment info:\n";
    write_packages();
    write_toolchain();
    write_hardware();
    return text_;
  }

 private:
  void rule() { text_ += std::string(50, '-') + "\n"; }

  static std::string dotted(const std::string& label, size_t shown_length, size_t width) {
    return label + " " + std::string(std::max(width, shown_length + 3) - shown_length - 1, '.') + " ";
  }

  std::string tinted(const std::string& text, Colour colour) const {
    return colours_ == Colours::on ? paint(text, colour) : text;
  }

  static std::string details(const Row& row) {
    if (row.is_done_without()) return ", and jobs run without it";
    if (row.library.empty()) return "";
    const Record& record = *row.record;
    const std::string archs = record.needs.gpu_archs.empty() ? "" : " " + join(record.needs.gpu_archs, " ");
    const bool never_run = !archs.empty() && record.tested_on.size() < 2;
    const std::string what = !row.substitute.empty() ? fmt::format("opsbuild's {} {}", row.substitute, record.version)
                             : record.needs.accelerator.empty() ? record.version
                                                                : record.needs.accelerator + " accelerator";
    return fmt::format(", {}, {}{}{}", what, join(record.backends, " + "), archs,
                       never_run ? " (not run on a GPU)" : "");
  }

  static std::string details(const GroupRow& group) {
    if (group.status != Status::ready) return "";
    const size_t others = group.current.size() - group.fitting.size();
    return fmt::format(", {}{}{}", entry_count(group.fitting.size()),
                       group.gpu_archs().empty() ? "" : ", cuda " + join(group.gpu_archs(), " "),
                       others == 0 ? "" : fmt::format(" (and {} for other machines)", others));
  }

  void write_table() {
    size_t width = 24;
    for (const Row& row : rows_) width = std::max(width, row.name.size() + 3);
    // FlashInfer's names can have 200 letters, and would push every other row apart.
    for (const GroupRow& group : report_.groups) width = std::max(width, std::min<size_t>(group.name.size() + 3, 40));
    text_ += dotted("op name", 7, width) + "installed .. compatible .. status\n";
    rule();
    const auto write_row = [&](const auto& row, bool compatible) {
      const bool installed = row.status == Status::ready || row.status == Status::stale;
      const auto cell = [&](bool good, const std::string& word, size_t cell_width) {
        const std::string shown = good ? word : "[NO]";
        return dotted(tinted(shown, good ? Colour::green : Colour::yellow), shown.size(), cell_width);
      };
      text_ += dotted(row.name, row.name.size(), width) + cell(installed, "[YES]", 12) +
               cell(compatible, "[OKAY]", 13) + status_name(row.status) + details(row) + "\n";
    };
    for (const Row& row : rows_) write_row(row, row.compatible);
    for (const GroupRow& group : report_.groups) write_row(group, group.has_tool && !machine_.compiler.problem);
  }

  // Ops with the same cause share a paragraph.
  void write_problems() {
    std::vector<std::pair<Problem, std::string>> problems;
    for (const Row& row : rows_) {
      if (row.problem && row.status != Status::failed) problems.emplace_back(*row.problem, row.name);
      if (row.orphan) problems.emplace_back(*row.orphan, row.name);
      if (row.obstacle && row.status != Status::missing && !is_machine_problem(*row.obstacle)) {
        problems.emplace_back(row.obstacle->after("it cannot be built here: "), row.name);
      }
      if (row.last_failure) {
        problems.emplace_back(row.last_failure->problem.after("the last build failed: "), row.name);
        if (!row.last_failure->log.empty())
          problems.back().first.fix += "; the log is " + row.last_failure->log.string();
      }
    }
    for (const GroupRow& group : report_.groups) {
      if (group.problem) problems.emplace_back(*group.problem, group.name);
    }
    if (!problems.empty()) rule();
    for (const auto& [problem, names] : group_by_cause(problems))
      text_ += join(names, ", ") + ": " + spelled_out(problem);
  }

  bool is_machine_problem(const Problem& problem) const {
    return problem == machine_.torch.problem || problem == machine_.compiler.problem ||
           problem == report_.cuda_problem || problem == machine_.ninja.problem;
  }

  // A problem is spelled out at the first line that it touches.
  void line(const std::string& label, const std::string& value, const std::optional<Problem>& problem = std::nullopt) {
    text_ += dotted(label, label.size(), 34);
    if (!problem) {
      text_ += (value.empty() ? "None" : value) + "\n";
    } else if (has_item(told_, *problem)) {
      text_ += tinted("[FAIL]", Colour::red) + " see above\n";
    } else {
      told_.push_back(*problem);
      text_ += tinted("[FAIL]", Colour::red) + " " + spelled_out(*problem);
    }
  }

  static std::string located(const std::string& what, const fs::path& path) {
    return path.empty() ? "" : fmt::format("{} ({})", what, path.string());
  }

  static std::string python_list(const fs::path& path) { return path.empty() ? "" : "['" + path.string() + "']"; }

  void write_packages() {
    const Torch& torch = machine_.torch;
    const DeepSpeed& deepspeed = machine_.deepspeed;
    const bool has_deepspeed = !deepspeed.root.empty();
    line("prefix", report_.prefix);
    line("python", located(machine_.python.version, machine_.python.executable), machine_.python.problem);
    line("torch install path", python_list(torch.root));
    line("torch version", torch.version, torch.problem);
    line("torch cuda version", torch.cuda);
    line("torch hip version", torch.hip);
    for (const PackageVerdict& verdict : report_.packages)
      line("package " + verdict.package.name, "built from source, and fits this torch", verdict.problem);
    line("deepspeed install path", python_list(deepspeed.root));
    line("deepspeed info",
         has_deepspeed ? join({deepspeed.version, deepspeed.git_hash, deepspeed.git_branch}, ", ") : "",
         report_.source_problem);
    line("deepspeed wheel compiled w.",
         has_deepspeed ? fmt::format("torch {}, cuda {}", deepspeed.wheel_torch, deepspeed.wheel_cuda) : "");
    const auto is_deepspeeds = [](const Row& row) { return row.name.starts_with(kDeepSpeedOps); };
    if (has_deepspeed && !report_.source_problem && std::ranges::none_of(rows_, is_deepspeeds)) {
      text_ += "  hint: DeepSpeed will compile its ops in each job; `opsbuild build --from deepspeed` does it now\n";
    }
  }

  void write_toolchain() {
    line("c++ compiler", located(machine_.compiler.description(), machine_.compiler.path), machine_.compiler.problem);
    const char* unwanted = machine_.torch.cuda.empty() ? "not needed: torch has no CUDA" : "not needed: --no-cuda";
    line("nvcc version", machine_.cuda_wanted ? located(machine_.toolkit.version, machine_.toolkit.nvcc) : unwanted,
         report_.cuda_problem);
    line("ninja", located(tinted("[OKAY]", Colour::green), machine_.ninja.path), machine_.ninja.problem);
    line("glibc, libstdc++", fmt::format("{}, GLIBCXX_{}", machine_.runtimes.glibc, machine_.runtimes.glibcxx));
  }

  void write_hardware() {
    constexpr double kGiB = 1 << 30;
    const Driver& driver = machine_.driver;
    line("nvidia driver", located("supports CUDA " + driver.cuda, driver.library), driver.problem);
    if (driver.gpus.empty()) line("gpus", "");
    for (size_t index = 0; index < driver.gpus.size(); ++index) {
      const Gpu& gpu = driver.gpus[index];
      line(fmt::format("gpu {}", index),
           fmt::format("{}, compute capability {}", gpu.name, Arch{gpu.capability, ""}.text()));
    }
    const Cpu& cpu = machine_.cpu;
    line("cpu", fmt::format("{}{}{}, {} cores", cpu.model, cpu.model.empty() ? "" : ", ",
                            cpu.level > 0 ? cpu.level_name() : cpu.family, machine_.resources.cores));
    const double shared_gib = static_cast<double>(machine_.resources.shared_memory_bytes) / kGiB;
    line("shared memory (/dev/shm) size", fmt::format("{:.2f} GB", shared_gib));
    if (shared_gib < 0.5) text_ += "  hint: NCCL and data loaders may need more; in Docker, pass --shm-size=1g\n";
  }

  const Report& report_;
  const Machine& machine_;
  Colours colours_;
  std::vector<Row> rows_;
  std::string text_;
  std::vector<Problem> told_;
};

}  // namespace

std::string spelled_out(const Problem& problem) {
  return fmt::format("{}\n  hint: {}\n{}", problem.cause, problem.fix,
                     problem.kind == Kind::other ? "" : "  kind: " + kind_reference(problem.kind) + "\n");
}

std::string report_text(const Report& report, Colours colours) {
  return TextReport(report, colours).write();
}

}  // namespace opsbuild
