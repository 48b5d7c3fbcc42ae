// libFuzzer's entry to the parsers that we wrote. FUZZ_TARGET picks one; tests/fuzz/run.sh runs them all.
#include <cstdint>
#include <cstdlib>

#include "inputs/directives.hpp"
#include "inputs/header_tests.hpp"
#include "invocation/meaning.hpp"
#include "lean/reach.hpp"
#include "machine/search_path.hpp"
#include "model/arch.hpp"
#include "model/gpu_code.hpp"
#include "model/served_gpus.hpp"
#include "packages/metadata.hpp"
#include "prefix/entry.hpp"
#include "prefix/fit.hpp"
#include "sources/manifest/reader.hpp"
#include "support/elf.hpp"
#include "support/hidden.hpp"
#include "support/json.hpp"
#include "support/quoting.hpp"
#include "support/symbol_table.hpp"

namespace opsbuild {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

void fuzz_elf(std::string_view bytes) {
  asks_for_executable_stack(bytes);
  require(constant_data(bytes).size() <= bytes.size());
  const SymbolTable table = symbol_table_in(bytes);
  for (const std::string_view name : table.undefined()) table.defines(HashedSymbol(name));
  const Elf elf = parse_elf(bytes, Symbols::read);
  highest_needed_version(elf, "GLIBC_");
  require(with_reach_of_symbols(std::string(bytes), [](const std::string&, bool) { return Reach::own; }).size() ==
          bytes.size());
}

void fuzz_fatbin(std::string_view bytes) {
  Fatbins fatbins = parse_fatbins(bytes);
  require(fatbins.size() <= bytes.size() / 16);
  fatbins.resize(std::min<size_t>(fatbins.size(), 8));
  // A record with an architecture that cannot be read back would count as damaged.
  for (const Arch& arch : served_gpus(with_intents(fatbins, {}), {}, "13.0").archs)
    require(parse_arch(arch.text()) == arch);
}

void fuzz_manifest(std::string_view text) {
  if (has_text(text, "/") || has_text(text, "..")) return;  // patterns would walk the real file system
  for (const Op& op : parse_manifest(text, fs::current_path() / "project/ops.toml").ops) entry_hash(op);
}

void fuzz_record(std::string_view text) {
  if (!text.starts_with('\0')) require(parse_json(stored_text(Json(text))) == text);
  if (EntryRecord entry, again; parse_entry(text, entry) == RecordFault::none) {
    require(parse_entry(entry_text(entry), again) == RecordFault::none && is_same_variant(entry, again));
  }
  const ParsedRecord parsed = parse_record(text);
  if (parsed.fault != RecordFault::none) return;
  // Writing hides the paths and flags that an older record has in plain text. It changes nothing else, and only once.
  const Record written = parse_record(record_text(parsed.record)).record;
  Record expected = parsed.record;
  expected.manifest = hidden_path(expected.manifest);
  if (expected.fingerprint) hide_private_parts(*expected.fingerprint);
  require(written == expected);
  require(parse_record(record_text(written)).record == written);
  choose_record({parsed.record}, {"x86_64", {}, "2.36", "3.4.30", "2.13.0", "", "13.0", "3.12", "13.0", {80, 120}}, "");
}

void fuzz_arch(std::string_view text) {
  const Archs archs = parse_arch_list(text, "");
  require(parse_arch_list(join(arch_texts(archs), ";"), "") == archs);
}

void fuzz_words(std::string_view text) {
  require(parse_record_file(text).libraries.size() <= text.size());
  const InstalledPackage package{.name = "a", .version = std::string(text), .requirements = metadata_values(text, "R")};
  accepts_torch(package, torch_pinned_by(package));
  parse_depfile(text);
  parse_option_file(text);
  clean_value(text);
  if (const std::optional<Strings> words = shell_split(text)) require(shell_split(shell_join(*words)) == words);
}

void fuzz_directives(std::string_view text) {
  for (const Include& include : parse_directives(text).includes) require(!include.name.empty());
  parse_assembler_includes(text);
  test_of_unknown_header({std::string(text)}, {});
}

// The text is the library's up to its first line marker that names another file.
void fuzz_lean(std::string_view text) {
  const std::string whole = "# 1 \"library.h\"\n" + std::string(text);
  const Bodies bodies = text.size() % 2 == 0 ? Bodies::expected : Bodies::for_gpu;
  const std::string lean = without_unreachable(
      whole, [](std::string_view file) { return file == "library.h"; }, bodies);
  require(std::ranges::count(lean, '\n') == std::ranges::count(whole, '\n'));
  require(without_unreachable(
              whole, [](std::string_view) { return false; }, bodies) == whole);
}

void fuzz_tool_output(std::string_view text) {
  parse_include_path(text);
  parse_linker_command(text);
  parse_linker_inputs(text);
  parse_thin_archive(text);
}

// Each line is a word.
void fuzz_invocation(std::string_view text) {
  const Strings words = split(text, "\n");
  require(Invocation::of_command(words).words() == words);
  for (const Dialect dialect : {Dialect::cc, Dialect::nvcc, Dialect::ld}) {
    const Invocation invocation(dialect, words);
    require(invocation.words() == words);
    require(invocation.rewritten([](const Option&) { return true; }) == invocation);
    const Invocation rest = invocation.without(kSearchFolders);
    require(!rest.has(kSearchFolders));
    require(rest.options().size() + invocation.only(kSearchFolders).options().size() == invocation.options().size());
    require(!older_standard(with_standard(invocation, 20), 20));
    instruction_set_flags(invocation);
    Strings flags;
    for (const GpuCode& code : codes_in(invocation)) flags.push_back(code.flag());
    require(archs_in({Dialect::nvcc, flags}) == archs_in(invocation));
  }
}

}  // namespace
}  // namespace opsbuild

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace opsbuild;
  static const auto target = std::map<std::string, void (*)(std::string_view)>{
      {"elf", fuzz_elf},
      {"fatbin", fuzz_fatbin},
      {"manifest", fuzz_manifest},
      {"record", fuzz_record},
      {"arch", fuzz_arch},
      {"words", fuzz_words},
      {"directives", fuzz_directives},
      {"lean", fuzz_lean},
      {"tool_output", fuzz_tool_output},
      {"invocation",
       fuzz_invocation}}.at(variable("FUZZ_TARGET"));
  try {
    target({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {  // a refusal is a right answer
  } catch (const ElfError&) {
  }
  return 0;
}
