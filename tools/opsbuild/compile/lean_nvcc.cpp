#include "compile/lean_nvcc.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include "invocation/meaning.hpp"
#include "support/environment.hpp"
#include "support/hash.hpp"
#include "support/json.hpp"

namespace opsbuild {

// sccache runs each of nvcc's steps in a folder of its choice.
struct NvccStep {
  LeanCall call;
  std::string folder;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LeanCall, path, words)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NvccStep, call, folder)

namespace {

// It ends a text for the host that has lost something.
constexpr std::string_view kLeanMark = "// made lean by opsbuild\n";

fs::path record_of(const char* program) {
  return fs::absolute(fmt::format("{}.{}", variable(kLeanWrongGuess), program));
}

void write_down(const LeanCall& call, const char* program) {
  if (!variable(kLeanWrongGuess).empty())
    write_file(record_of(program), stored_text(NvccStep{call, fs::current_path()}));
}

// A cache in front of the host's compiler takes its key from the first text, and after a wrong guess it gets an object
// with bodies that this text lacks. So the text ends with a hash of the full one, in a form that cudafe++ passes on.
int preprocess_for_host(const LeanCall& call, Bodies bodies, int errors = STDERR_FILENO) {
  const int status = call.run(STDOUT_FILENO, errors);
  const fs::path output = fs::absolute(*call.command().last(Role::output));
  if (status != 0 || !is_file(output)) return status;
  const MappedFile full(output);
  if (!reads_aten(full.bytes())) return status;
  const std::string ending = fmt::format("static_assert(true, \"{}\");\n{}", hash_text(full.bytes()), kLeanMark);
  write_file(output, lean_text(full.bytes(), bodies) + ending);
  return status;
}

// The host launches a kernel template through a stub, which cicc specialises for each instance that it has made. Any
// other instance would fail only when it is launched. So the stub's general form gets a directive that no assembler
// knows, which catches a kernel that the host's text reaches through code that a GPU's text has lost.
int split_for_host(const LeanCall& cudafe, int errors = STDERR_FILENO) {
  const int status = cudafe.run(STDOUT_FILENO, errors);
  const auto option = std::ranges::find(cudafe.words, "--gen_c_file_name");
  if (status != 0 || cudafe.words.end() - option < 2 || !MappedFile(cudafe.words.back()).bytes().ends_with(kLeanMark))
    return status;
  write_file(fs::absolute(option[1]), replace_all(read_file(option[1]), "{ ::cudaLaunchKernel(0, 0, 0, 0, 0, 0);}",
                                                  R"({ __asm__ __volatile__(".opsbuild_missing_kernel"); })"));
  return status;
}

// False if that fails, or if a launcher's cache has stood in for cudafe++. The file then gets the full headers.
bool give_host_all_bodies() {
  const std::optional<NvccStep> preprocessor = read_as<NvccStep>(record_of("preprocessor"));
  std::optional<NvccStep> cudafe = read_as<NvccStep>(record_of("cudafe"));
  if (!preprocessor || !cudafe) return false;
  std::erase(cudafe->call.words, "--gen_module_id_file");  // the GPU's code has names that come from the first
  const Descriptor quiet(open("/dev/null", O_WRONLY));     // their warnings have been shown
  const fs::path here = fs::current_path();
  const bool has_them = chdir(preprocessor->folder.c_str()) == 0 &&
                        preprocess_for_host(preprocessor->call, Bodies::all, quiet.get()) == 0 &&
                        chdir(cudafe->folder.c_str()) == 0 && split_for_host(cudafe->call, quiet.get()) == 0;
  fs::current_path(here);
  return has_them;
}

int compile_for_host(const LeanCall& compiler) {
  const ScratchFolder scratch(temporary_root());
  const fs::path errors = scratch.path() / "errors";
  int status = compiler.run_with_errors_in(errors);
  if (status != 0 && note_wrong_guess(errors) && give_host_all_bodies()) status = compiler.run_with_errors_in(errors);
  fmt::print(stderr, "{}", read_file(errors));
  return status;
}

}  // namespace

std::optional<int> run_below_nvcc(const LeanCall& call) {
  if (fs::path(call.path).filename() == "cudafe++") {
    write_down(call, "cudafe");
    return split_for_host(call);
  }
  const Invocation command = call.command();
  // Where the linker makes the host's code, the check of its kernels would come too late.
  if (command.has(Role::late_code)) return std::nullopt;
  if (command.has(Role::compile_only)) return compile_for_host(call.with_larger_heap());
  if (!only_preprocesses(command)) return std::nullopt;

  const std::string output = command.last(Role::output).value_or("");
  // A device link may make the code of a relocatable object, and a tripwire would go off too late.
  const bool is_relocatable = has_item(command.values(Role::define), "__CUDACC_RDC__");
  if (!output.ends_with(".cpp4.ii"))
    return call.preprocess(output.ends_with(".cpp1.ii") && !is_relocatable ? Bodies::for_gpu : Bodies::all);
  write_down(call, "preprocessor");
  return preprocess_for_host(call, variable(kLeanWrongGuess).empty() ? Bodies::all : Bodies::expected_beside_gpu);
}

}  // namespace opsbuild
