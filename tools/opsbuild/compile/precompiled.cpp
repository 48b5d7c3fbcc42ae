#include "compile/precompiled.hpp"

#include <fmt/format.h>

#include "compile/cache_limit.hpp"
#include "invocation/meaning.hpp"
#include "invocation/paths.hpp"
#include "machine/compiler.hpp"
#include "support/parallel.hpp"

namespace opsbuild {
namespace {

// A header takes as long to make as one and a half files, and then halves the time of each.
constexpr size_t kFilesThatPay = 3;
constexpr uint64_t kHeaderBytes = 1'000'000'000;

struct HeaderNote {
  size_t wanted = 0;  // by how many files, in the builds so far
  std::string hash = {};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HeaderNote, wanted, hash)

void write_note(const fs::path& header, const HeaderNote& note) {
  try {
    replace_file(header.string() + ".json", stored_text(note));
  } catch (const fs::filesystem_error&) {
    // It only saves time.
  }
}

HeaderNote read_note(const fs::path& header) {
  return read_as<HeaderNote>(header.string() + ".json").value_or(HeaderNote());
}

// Compiler caches and distcc cannot work with a precompiled header, and Clang ties one to the times of its files.
bool can_use_a_header(const Compile& compile, const Compiler& compiler) {
  const bool is_launched =
      !compile.launcher.empty() || search("cache|distcc|icecc", resolved(compiler.path).filename().string());
  return compile.language == Language::cxx && !compiler.is_clang && !is_launched &&
         !compile.command.has({kForcedFiles, Role::option_file, Role::side_files, Role::language});
}

bool has_word(std::string_view text, const std::string& word) {
  const auto is_in_name = [&](size_t at) {
    return at < text.size() && (std::isalnum(static_cast<unsigned char>(text[at])) != 0 || text[at] == '_');
  };
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    if (!is_in_name(at - 1) && !is_in_name(at + word.size())) return true;
  }
  return false;
}

}  // namespace

std::string PrecompiledHeaders::text_of(const std::string& file, const Compile& compile) const {
  return try_read_file(observer_.folder_or_work(compile.folder) / file).value_or("");
}

// With no `header`, it also writes the compile's dependency file. GCC's own would lack the precompiled headers.
Preprocessed PrecompiledHeaders::preprocess(const Compile& compile, const std::string& header) const {
  const auto in_work = [&](const std::string& name) { return observer_.output_path(name, compile.folder); };
  const std::string output = compile.object + ".preamble";
  Strings argv = compile.command.without(Role::depfile).words();
  append(argv,
         header.empty() ? Strings{"-MD", "-MF", in_work(compile.object + ".d")} : Strings{"-include", in_work(header)});
  append(argv, {"-E", "-dI", "-dD", "-fno-working-directory", compile.input.back(), "-o", in_work(output)});
  Command command = compiler_command(argv, observer_.work(), compile.folder);
  command.timeout_s = 0;
  const std::string text = run(command).ok() ? try_read_file(observer_.work() / output).value_or("") : "";
  fs::remove(observer_.work() / output);
  return read_preprocessed(text, [&](const std::string& file) {
    const std::string path = observer_.real_path(file, compile.folder);
    return !path.empty() && observer_.owner_of_file(path) == Owner::system;
  });
}

bool PrecompiledHeaders::is_mentioned(const std::string& macro, const PreambleCut& cut, const Compile& compile) {
  const auto [entry, is_new] = mentions_.try_emplace(cut.code_hash + macro);
  const auto has_it = [&](const std::string& file) { return has_word(text_of(file, compile), macro); };
  if (is_new) entry->second = std::ranges::any_of(cut.files, has_it);
  return entry->second;
}

// GCC refuses a header that was made with a macro which the file lacks, so those that cannot matter are left out.
PrecompiledHeaders::Header PrecompiledHeaders::describe(const PreambleCut& cut, const Compile& compile) {
  const Invocation flags = compile.command.without(Role::depfile).rewritten([&](const Option& option) {
    return option.role != Role::define || is_mentioned(macro_name(option.value), cut, compile);
  });
  const auto bears_on_it = [](const Option& option) {
    return !Roles{kSearchFolders, Role::prefix_map}.has(option.role) &&
           !(option.role == Role::warning && option.value.starts_with("no-"));
  };
  Strings key = {observer_.machine().compiler.identity, cut.includes, cut.code_hash};
  append(key, flags.rewritten(bears_on_it).words());
  if (follows_this_cpu(flags)) append(key, observer_.machine().cpu.features);
  for (const std::string& file : cut.files)
    append(key, {file, observer_.state_as_read(observer_.real_path(file, compile.folder))});
  return {fmt::format("header-{}.h", hash_words(key)), cut, flags.words()};
}

bool PrecompiledHeaders::link_if_kept(const std::string& name) {
  const auto [entry, is_new] = kept_.try_emplace(name);
  if (!is_new) return entry->second;
  const fs::path file = folder_ / (name + ".gch");
  const std::string hash = read_note(folder_ / name).hash;
  if (hash.empty() || hash_file(file) != hash) return false;
  std::error_code another_users;
  for (const fs::path& used : {file, folder_ / (name + ".json")})
    fs::last_write_time(used, fs::file_time_type::clock::now(), another_users);
  replace_link(observer_.work() / file.filename(), file);
  return entry->second = true;
}

bool PrecompiledHeaders::gives_same_code(const File& file) const {
  // -include can make no difference where only comments stand before the one header, and that is read only once.
  const PreambleCut& cut = file.chosen->cut;
  const std::string source = text_of(file.compile->input.back(), *file.compile);
  size_t end = 0;
  for (size_t line = 0; line < cut.last_line && end < source.size(); ++line)
    end = std::min(source.find('\n', end), source.size()) + 1;
  const std::string start = source.substr(0, end);
  const std::string header = text_of(cut.last_header, *file.compile);
  const bool is_read_once = header.starts_with("#pragma once") || has_text(header, "\n#pragma once");
  if (cut.last_line > 0 && std::ranges::count(start, '#') == 1 && is_read_once) return true;
  return preprocess(*file.compile, file.chosen->name).code_hash == file.code_hash;
}

// `idle_files` is how many files the other jobs could compile while a header is made, had they nothing else to do.
std::vector<Step> PrecompiledHeaders::choose(std::vector<File>& files, size_t idle_files) {
  std::map<std::string, size_t> wanted;
  for (const File& file : files) {
    for (const Header& header : file.headers) ++wanted[header.name];
  }
  std::map<std::string, std::vector<File*>> waiting;
  for (File& file : files) {
    for (const Header& header : file.headers) {
      const size_t all_wants = wanted[header.name] + read_note(folder_ / header.name).wanted;
      if (link_if_kept(header.name) || all_wants >= kFilesThatPay) file.chosen = &header;
    }
    if (file.chosen != nullptr && !link_if_kept(file.chosen->name)) waiting[file.chosen->name].push_back(&file);
  }

  std::error_code unknown;
  uint64_t room_bytes = std::min<uint64_t>(cache_limit_bytes(), fs::space(observer_.work(), unknown).available) / 2;
  std::vector<Step> steps;
  for (const auto& [name, users] : waiting) {
    const Header& header = *users[0]->chosen;
    const fs::path& folder = users[0]->compile->folder;
    const size_t earlier = read_note(folder_ / name).wanted;
    // If no file would wait for it, making it only delays this build. It is then left for the next that wants it.
    bool pays = users.size() + earlier >= kFilesThatPay && (users.size() > idle_files || earlier > 0) &&
                room_bytes >= kHeaderBytes;
    write_file(observer_.work() / name, header.cut.includes);
    pays = pays && std::ranges::any_of(users, [&](const File* file) { return gives_same_code(*file); });
    for (size_t i = 0; i < users.size(); ++i) {
      if (!pays || i < idle_files) users[i]->chosen = nullptr;
    }
    if (!pays) continue;
    room_bytes -= kHeaderBytes;
    idle_files -= std::min(idle_files, users.size() + 1);
    Strings argv = header.flags;
    append(argv, {"-x", "c++-header", observer_.output_path(name, folder), "-o",
                  observer_.output_path(name + ".gch", folder)});
    const Strings lines = split(header.cut.includes, "<>\n");
    steps.push_back(
        {name + ".gch", {}, compiler_command(argv, observer_.work(), folder), lines.back(), StepKind::header});
  }
  for (const auto& [name, count] : wanted) {
    if (!link_if_kept(name)) write_note(folder_ / name, {read_note(folder_ / name).wanted + count});
  }
  return steps;
}

std::vector<Step> PrecompiledHeaders::prepare(const std::vector<const Compile*>& compiles, int jobs) {
  const Compiler& compiler = observer_.machine().compiler;
  std::vector<File> files;
  size_t cuda_files = 0;
  for (const Compile* compile : compiles) {
    if (can_use_a_header(*compile, compiler)) files.push_back({compile});
    if (compile->language == Language::cuda) ++cuda_files;
  }
  if (files.empty() || cache_limit_bytes() < 2 * kHeaderBytes) return {};

  observer_.learn_folders_of(compiler_argv(compiler));
  for_each_in_parallel(files, jobs, [&](File& file) {
    const Preprocessed preprocessed = preprocess(*file.compile, "");
    file.code_hash = preprocessed.code_hash;
    for (const PreambleCut& cut : preprocessed.cuts) file.headers.push_back({"", cut, {}});
  });
  for (File& file : files) {
    for (Header& header : file.headers) header = describe(header.cut, *file.compile);
  }
  const size_t busy_jobs =
      cuda_files + std::ranges::count(files, true, [](const File& f) { return f.headers.empty(); }) / 8;
  const size_t idle_jobs = jobs - 1 - std::min<size_t>(jobs - 1, busy_jobs);
  std::vector<Step> steps = choose(files, idle_jobs * 3 / 2);

  std::erase_if(files, [](const File& file) { return file.chosen == nullptr; });
  for (const File& file : files) write_file(observer_.work() / file.chosen->name, file.chosen->cut.includes);
  for_each_in_parallel(files, jobs, [&](File& file) {
    if (!gives_same_code(file)) file.chosen = nullptr;
  });
  for (const File& file : files) {
    if (file.chosen == nullptr) continue;
    const std::string& name = file.chosen->name;
    uses_[file.compile->object] = {name, link_if_kept(name) ? "" : name + ".gch"};
  }
  return steps;
}

const HeaderUse* PrecompiledHeaders::use_of(const std::string& object) const {
  const auto use = uses_.find(object);
  return use == uses_.end() ? nullptr : &use->second;
}

void PrecompiledHeaders::keep(const Step& step) const {
  const fs::path made = observer_.work() / step.output;
  std::error_code not_kept;
  fs::remove(folder_ / step.output, not_kept);
  fs::create_hard_link(made, folder_ / step.output, not_kept);
  if (!not_kept) write_note(folder_ / made.stem(), {kFilesThatPay, hash_file(made)});
}

}  // namespace opsbuild
