#include "build/precompiled.hpp"

#include <fmt/format.h>

#include <atomic>
#include <future>

#include "build/cache_limit.hpp"
#include "machine/compiler.hpp"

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
         !has_option(compile.portable,
                     {"-include", "-imacros", "@", "-Wp,", "-save-temps", "-fprofile", "--coverage", "-x"});
}

Strings flags_of(const Compile& compile) {
  return {compile.portable.begin(), compile.portable.begin() + static_cast<long>(compile.flag_count)};
}

template <typename Item, typename Action>
void for_each_in_parallel(std::vector<Item>& items, int jobs, const Action& action) {
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers;
  while (workers.size() < std::min<size_t>(jobs, items.size())) {
    workers.push_back(std::async(std::launch::async, [&] {
      for (size_t index = next++; index < items.size(); index = next++) action(items[index]);
    }));
  }
  for (std::future<void>& worker : workers) worker.get();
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

// With no `first_flags`, it also writes the compile's dependency file. GCC's own would lack the precompiled headers.
Preprocessed PrecompiledHeaders::preprocess(const Compile& compile, const Strings& first_flags) const {
  const fs::path output = observer_.work() / (compile.object + ".preamble");
  Strings argv = with_whole_depfile(flags_of(compile), observer_.work());
  append(argv, first_flags.empty() ? Strings{"-MD", "-MF", compile.object + ".d"} : first_flags);
  append(argv, {"-E", "-dI", "-dD", "-fno-working-directory", compile.portable[compile.flag_count + 1], "-o",
                output.filename()});
  Command command = compiler_command(argv, observer_.work());
  command.timeout_s = 0;
  const std::string text = run(command).ok() ? try_read_file(output).value_or("") : "";
  fs::remove(output);
  return read_preprocessed(text, [&](const std::string& file) {
    const std::string path = observer_.real_path(file);
    return !path.empty() && observer_.owner_of_file(path) == Owner::system;
  });
}

bool PrecompiledHeaders::is_mentioned(const std::string& macro, const PreambleCut& cut) {
  const auto [entry, is_new] = mentions_.try_emplace(cut.code_hash + macro);
  const auto has_it = [&](const std::string& file) {
    return has_word(try_read_file(observer_.work() / file).value_or(""), macro);
  };
  if (is_new) entry->second = std::ranges::any_of(cut.files, has_it);
  return entry->second;
}

// GCC refuses a header that was made with a macro which the file lacks, so those that cannot matter are left out.
PrecompiledHeaders::Header PrecompiledHeaders::describe(const PreambleCut& cut, const Compile& compile) {
  Header header{"", cut, {}};
  Strings key = {observer_.machine().compiler.identity, cut.includes, cut.code_hash};
  const Strings flags = with_whole_depfile(flags_of(compile), observer_.work());
  for (size_t i = 0; i < flags.size(); ++i) {
    const std::string& flag = flags[i];
    if (flag.size() > 2 && flag.starts_with("-D") && !is_mentioned(flag.substr(2, flag.find_first_of("=(") - 2), cut))
      continue;
    header.flags.push_back(flag);
    const bool is_folder_flag = folder_in_flag(flag, i == 0 ? "" : flags[i - 1]) || folder_in_flag("", flag);
    if (!is_folder_flag && !flag.starts_with("-Wno-")) key.push_back(flag);
    if (has_text(flag, "native")) append(key, observer_.machine().cpu.features);
  }
  for (const std::string& file : cut.files) append(key, {file, observer_.state_as_read(observer_.real_path(file))});
  header.name = fmt::format("header-{}.h", hash_words(key));
  return header;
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
  const std::string source =
      try_read_file(observer_.work() / file.compile->portable[file.compile->flag_count + 1]).value_or("");
  size_t end = 0;
  for (size_t line = 0; line < cut.last_line && end < source.size(); ++line)
    end = std::min(source.find('\n', end), source.size()) + 1;
  const std::string start = source.substr(0, end);
  const std::string header = try_read_file(observer_.work() / cut.last_header).value_or("");
  const bool is_read_once = header.starts_with("#pragma once") || has_text(header, "\n#pragma once");
  if (cut.last_line > 0 && std::ranges::count(start, '#') == 1 && is_read_once) return true;
  return preprocess(*file.compile, {"-include", file.chosen->name}).code_hash == file.code_hash;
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
    append(argv, {"-x", "c++-header", name, "-o", name + ".gch"});
    const Strings lines = split(header.cut.includes, "<>\n");
    steps.push_back(
        {.output = name + ".gch", .inputs = {}, .argv = argv, .subject = lines.back(), .kind = StepKind::header});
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
    const Preprocessed preprocessed = preprocess(*file.compile, {});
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
    const Compile& compile = *file.compile;
    Strings argv = with_whole_depfile(flags_of(compile), observer_.work());
    append(argv, {"-include", file.chosen->name, "-c", compile.portable[compile.flag_count + 1], "-o", compile.object});
    uses_[compile.object] = {argv, link_if_kept(file.chosen->name) ? "" : file.chosen->name + ".gch"};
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
