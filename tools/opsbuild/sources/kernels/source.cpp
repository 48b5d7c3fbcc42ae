#include "sources/kernels/source.hpp"

#include <fmt/format.h>

#include "invocation/meaning.hpp"
#include "sources/kernels/cutlass.hpp"
#include "support/hash.hpp"
#include "support/installation.hpp"
#include "support/quoting.hpp"
#include "support/version.hpp"

namespace opsbuild {
namespace {

// A limit of "2.12" takes in 2.12.1.
std::optional<Problem> outside_range(const std::string& what, const std::string& version, const std::string& lowest,
                                     const std::string& highest) {
  const bool is_above = !highest.empty() && older(highest, Version(version).two_parts());
  if (!is_above && !older(version, lowest)) return std::nullopt;
  return Problem{fmt::format("the project takes {} {} or {}, and this is {}", what, is_above ? highest : lowest,
                             is_above ? "older" : "later", version),
                 fmt::format("use such a {}, or change `{}` in its build.toml", what, is_above ? "maxver" : "minver")};
}

std::vector<KernelPart> parts_of(const KernelProject& project, const std::string& backend) {
  std::vector<KernelPart> parts = project.parts;
  std::erase_if(parts, [&](const KernelPart& part) { return !part.backend.empty() && part.backend != backend; });
  return parts;
}

// The library's name is also its operators' namespace. It changes with the code, so that one process can hold two
// revisions.
std::string library_name(const KernelProject& project, const std::string& backend) {
  Strings files(project.package_files.begin(), project.package_files.end());
  for (const KernelPart& part : parts_of(project, backend)) {
    append(files, part.group.settings.sources);
    append(files, part.headers);
  }
  Strings hashes = {project.text};
  for (const std::string& file : files) hashes.push_back(hash_file(file));
  return fmt::format("_{}_{}_{}", project.python_name(), backend, hash_words(hashes).substr(0, 7));
}

bool mentions_own_name(const KernelPart& part) {
  const auto has_it = [](const std::string& file) {
    return has_text(try_read_file(file).value_or(""), "TORCH_EXTENSION_NAME");
  };
  return std::ranges::any_of(part.headers, has_it) ||
         (!part.backend.empty() && std::ranges::any_of(part.group.settings.sources, has_it));
}

// It stands in for the project's own folder, into which kernel-builder writes torch-ext/registration.h.
fs::path generated_folder() {
  return own_file("configs/kernel_builder/torch-ext/registration.h").parent_path().parent_path();
}

// These come after a part's own. Sources name the header by its path from their own folder, at any depth, so there is a
// folder at each depth from which that path leads to it.
Strings usual_include_dirs(const KernelProject& project) {
  Strings folders = {project.file.parent_path() / "csrc"};
  for (const char* below : {"", "/torch-ext", "/torch-ext/1", "/torch-ext/1/2", "/torch-ext/1/2/3"})
    folders.push_back(generated_folder().string() + below);
  return folders;
}

void add_parts(const KernelProject& project, const std::string& backend, const std::string& cuda, Op& op) {
  std::vector<KernelPart> parts = parts_of(project, backend);
  // Kernels that never use the name do not get it, or any edit would compile them all again.
  const bool kernels_need_name = std::ranges::any_of(parts, mentions_own_name);
  for (KernelPart& part : parts) {
    if (older(cuda, part.min_cuda)) continue;
    Settings& own = part.group.settings;
    append(own.include_dirs, usual_include_dirs(project));
    if (!part.backend.empty() && !kernels_need_name) own.defines.emplace_back("TORCH_EXTENSION_NAME=unused");
    if (older(cuda, "12.8"))
      own.nvcc_flags = Invocation(Dialect::nvcc, own.nvcc_flags).without(Role::template_stub).words();
    if (Invocation(Dialect::cc, own.cxx_flags).has(Role::openmp)) append_new(op.settings.link_flags, "-fopenmp");
    if (!part.cutlass.empty()) append_new(op.settings.dependencies, "cutlass");
    append(op.settings.sources, own.sources);
    append(op.settings.c_sources, own.c_sources);
    op.settings.groups.push_back(part.group);
  }
  op.settings = merged({}, op.settings);
}

// As kernel-builder's CMake files have them.
void add_usual_flags(const std::string& backend, Settings& settings) {
  settings.dependencies = {"python"};
  settings.defines = backend == "cuda" ? Strings{"CUDA_KERNEL", "USE_CUDA=1"} : Strings{"CPU_KERNEL"};
  append(settings.defines, {"NDEBUG", "Py_LIMITED_API=3"});
  settings.cxx_flags = {"-O3", "-UTORCH_API_INCLUDE_EXTENSION_H"};
  settings.nvcc_flags = {"-O3",
                         "-DENABLE_FP8",
                         "-UTORCH_API_INCLUDE_EXTENSION_H",
                         "--expt-extended-lambda",
                         "-U__CUDA_NO_HALF_OPERATORS__",
                         "-U__CUDA_NO_HALF_CONVERSIONS__",
                         "-U__CUDA_NO_BFLOAT16_CONVERSIONS__",
                         "-U__CUDA_NO_HALF2_OPERATORS__"};
  // CMake links these for every CUDA kernel. One that is not called is dropped again.
  if (backend == "cuda") settings.libraries = {"cuda"};
}

// `kernels` compares the CUDA in the name with torch's own, whichever nvcc has made the library.
std::string variant_folder(const Op& op, const std::string& backend, const Torch& torch, const std::string& family) {
  const auto digits = [](const std::string& version) { return replace_all(Version(version).two_parts(), ".", ""); };
  const std::string framework =
      op.abi == Abi::stable ? "torch-stable-abi" + digits(op.min_torch)
                            : fmt::format("torch{}-{}", digits(torch.version), torch.cxx11_abi ? "cxx11" : "cxx98");
  return fmt::format("{}-{}-{}-linux", framework, backend == "cuda" ? "cu" + digits(torch.cuda) : "cpu", family);
}

std::string package_text(const KernelProject& project, const std::string& backend, const Op& op,
                         const Machine& machine) {
  Json files = Json::object();
  // The first letter keeps a NUL from coming first, where it would mean something to `stored_text`.
  for (const fs::path& file : project.package_files)
    files[file.lexically_relative(project.package_folder())] = "f" + read_file(file);
  return stored_text({{"variant", variant_folder(op, backend, machine.torch, machine.cpu.family)},
                      {"files", files},
                      {"metadata",
                       {{"name", project.name},
                        {"id", op.module},
                        {"version", project.version},
                        {"license", project.license.empty() ? "unknown" : project.license},
                        {"python-depends", project.python_depends.at(backend)},
                        {"kernel-depends", parse_json(project.kernel_depends.at(backend))},
                        {"backend", {{"type", backend}}}}}});
}

// `cuda` is the toolkit's version. `entry_hash` does not depend on it, or on the torch.
Op op_for(const KernelProject& project, const std::string& backend, const Torch& torch, const std::string& cuda) {
  Op op;
  op.name = fmt::format("{}{}_{}", kKernelOps, project.python_name(), backend);
  op.version = std::to_string(project.version);
  op.module = library_name(project, backend);
  op.min_torch = project.stable_abi.at(backend);
  op.abi = op.min_torch.empty() ? Abi::torch : Abi::stable;
  op.runtime_dispatch = true;
  op.needs_cuda = backend == "cuda";
  op.keeps_unused_libraries = false;
  op.root = project.file.parent_path();
  op.origin = {.defined_by = DefinedBy::project_file, .file = project.file, .recorded_manifest = project.file};
  op.linked_folders = {{"opsbuild.src", op.root}};
  add_usual_flags(backend, op.settings);
  op.system_folders = {generated_folder()};
  op.linked_folders["opsbuild.generated"] = generated_folder();
  add_parts(project, backend, cuda, op);
  op.extra_inputs.assign(project.package_files.begin(), project.package_files.end());
  for (const fs::path& file : project.package_files) op.settings.as_found.push_back(file.lexically_relative(op.root));
  op.settings.as_typed = {project.text};

  op.obstacle = outside_range("torch", torch.version, project.min_torch, project.max_torch);
  if (!op.obstacle && op.needs_cuda && !cuda.empty())
    op.obstacle = outside_range("CUDA", cuda, project.min_cuda, project.max_cuda);
  if (has_item(project.rust_backends, backend)) {
    op.obstacle = {"one of its kernels is written in Rust, which opsbuild does not build",
                   "use kernel-builder for this backend"};
  }
  return op;
}

// kernel-builder's torch may be an older one, whose headers took that standard.
void drop_old_standards(const Torch& torch, Op& op, std::vector<Problem>& warnings) {
  const auto drop = [&](Dialect dialect, Strings& flags) {
    const std::optional<Option> old = older_standard({dialect, flags}, torch.lowest_standard);
    if (!old) return;
    append_new(warnings, old_standard_warning(spelled(*old), torch));
    flags = Invocation(dialect, flags).without(Role::standard).words();
  };
  for (Group& group : op.settings.groups) {
    drop(Dialect::cc, group.settings.cxx_flags);
    drop(Dialect::nvcc, group.settings.nvcc_flags);
  }
}

Strings own_backends(const KernelProject& project) {
  Strings backends = project.backends;
  std::erase_if(backends, [](const std::string& backend) { return backend != "cpu" && backend != "cuda"; });
  return backends;
}

Strings cutlass_releases(const KernelProject& project, const std::string& backend, const std::string& cuda) {
  Strings releases;
  for (const KernelPart& part : parts_of(project, backend)) {
    if (!older(cuda, part.min_cuda)) append(releases, part.cutlass);
  }
  return releases;
}

}  // namespace

std::string KernelSource::full_name(const std::string& name) const {
  if (name.starts_with(kKernelOps)) return name;
  return fmt::format("{}{}", kKernelOps,
                     has_item(project_.backends, name) ? project_.python_name() + "_" + name : name);
}

Catalog KernelSource::read(const SourceContext& context) const {
  const Machine& machine = context.machine;
  Catalog catalog{.ops = {}, .description = project_.file};
  for (const std::string& backend : own_backends(project_)) {
    Op& op = catalog.ops.emplace_back(op_for(project_, backend, machine.torch, machine.toolkit.version));
    if (!op.obstacle)
      op.obstacle = cutlass_obstacle(cutlass_releases(project_, backend, machine.toolkit.version), machine);
    drop_old_standards(machine.torch, op, repairs_);
    op.attachments[kPackageFile] = package_text(project_, backend, op, machine);
  }
  return catalog;
}

std::vector<Problem> KernelSource::warnings(const Plan& /*plan*/) const {
  std::vector<Problem> warnings = repairs_;
  Strings others = project_.backends;
  std::erase_if(others, [&](const std::string& backend) { return has_item(own_backends(project_), backend); });
  if (!others.empty()) {
    warnings.push_back({fmt::format("skipped the backend{} {}: opsbuild builds only cpu and cuda",
                                    others.size() > 1 ? "s" : "", join_prose(others)),
                        "use kernel-builder for the others"});
  }
  return warnings;
}

Trace KernelHistory::trace(const Record& record) {
  try {
    const KernelProject project = read_kernel_project(record.manifest);
    for (const std::string& backend : own_backends(project)) {
      const Op op = op_for(project, backend, torch_, record.needs.cuda);
      if (op.name == record.name) return {.op = &(ops_[op.name] = op)};
    }
    return {.is_orphan = true};
  } catch (const Error&) {
    return {};
  }
}

std::string KernelHistory::rebuild_command(const std::string& name, const Op* op, const Record& newest,
                                           const Host& /*host*/) const {
  const std::string& file = op == nullptr ? newest.manifest : op->origin.recorded_manifest;
  return fmt::format("opsbuild build {} --from {}", name, manifest_in_command(file.empty() ? "build.toml" : file));
}

std::optional<Today> KernelHistory::today(const Record& record, const Op* op) const {
  const fs::path file = op == nullptr ? fs::path(record.manifest) : op->origin.file;
  return Today{.root = file.parent_path(), .manifest = file, .op = op};
}

}  // namespace opsbuild
