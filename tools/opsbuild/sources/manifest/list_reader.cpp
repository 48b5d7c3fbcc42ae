#include "sources/manifest/list_reader.hpp"

#include <fmt/format.h>

#include "invocation/paths.hpp"
#include "model/machine.hpp"
#include "support/plain_paths.hpp"

namespace opsbuild {
namespace {

// "A=1 B=2", "A=1,B=2", "A=1 B" or "A -O2". What stands in quotes or brackets is part of one value.
bool looks_like_several_defines(const std::string& define) {
  std::string outside;
  int depth = 0;
  char quote = 0;
  for (size_t i = 0; i < define.size(); ++i) {
    const char c = define[i];
    if (quote != 0) {
      if (c == '\\') ++i;
      if (c == quote) quote = 0;
    } else if (c == '"' || c == '\'') {
      quote = c;
    } else if (has_text("([{", {&c, 1}) || has_text(")]}", {&c, 1})) {
      depth += has_text("([{", {&c, 1}) ? 1 : -1;
      outside += '#';
    } else if (depth == 0) {
      outside += c;
    }
  }
  const bool is_function_like = define.find('(') < define.find('=');  // its body may well be a statement
  return search("^[^\"'(]*[ \t]-[DUIOWfm][A-Za-z0-9_/]", define) ||
         (!is_function_like && search("^[^=]*=[^ \t,;]*[ \t,;]+(-D)?[A-Za-z_][A-Za-z0-9_]*=([^=]|$)|"
                                      "^[^=]*=[0-9][0-9A-Za-z.]*([ \t;]+[A-Z_][A-Z0-9_]*)+$",
                                      outside));
}

std::string without_site_packages(const std::string& pattern) {
  return pattern.substr(pattern.starts_with(kSitePackages) ? kSitePackages.size() : 0);
}

// People also type a define or a library as a flag.
std::string without_option(const std::string& text, Role role) {
  return trim(Invocation(Dialect::cc, {text}).last(role).value_or(text));
}

}  // namespace

// The name goes into file names, with a hash and a version around it.
bool is_identifier(std::string_view name) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !name.empty() && name.size() <= 128 && std::ranges::all_of(name, allowed) && std::isdigit(name[0]) == 0;
}

Strings with_list_keys(Strings keys) {
  for (const ListKey& key : kListKeys) keys.emplace_back(key.name);
  return keys;
}

fs::path ListReader::base_of(const std::string& pattern) {
  if (!pattern.starts_with(kSitePackages)) return base_;
  if (!package_folders_) package_folders_ = packages_ ? packages_() : Paths();
  const std::string rest = without_site_packages(pattern);
  for (const fs::path& folder : *package_folders_) {
    if (is_taken(folder / rest.substr(0, rest.find('/')))) return folder;
  }
  return base_ / kSitePackages;
}

Paths ListReader::find(const toml::node& node, const std::string& typed, bool (*wanted)(const fs::path&),
                       const char* kind) {
  const fs::path base = base_of(typed);
  const std::string pattern = without_site_packages(typed);
  if (search("[^/]\\*\\*|\\*\\*[^/]", pattern) && !is_taken(base / pattern)) {
    fail(node, fmt::format("\"{}\" has `**` inside a name, where it would match only one level", pattern),
         "give `**` a part of its own, as in \"src/**/*.cpp\"");
  }
  Paths found = globber_.expand(base, pattern.starts_with("~/") ? user_path(pattern) : fs::path(pattern));
  for (const fs::path& folder : globber_.unreadable()) {
    fail(node, fmt::format("\"{}\" reaches {}, which this user may not read", pattern, folder.string()),
         "make that folder readable, or narrow the pattern");
  }
  for (const fs::path& path : wanted == is_file ? found : Paths()) {
    if (is_file(path) || is_folder(path)) continue;
    fail(node, fmt::format("\"{}\" matches {}, which is a broken link or no regular file", pattern, path.string()),
         "restore the file that it stands for, or delete it");
  }
  std::erase_if(found, [&](const fs::path& path) { return !wanted(path); });
  if (!found.empty()) return found;
  std::string fix = fmt::format("paths are relative to {}, and letter case counts", base.string());
  if (pattern.find_first_of(",; ") != std::string::npos) fix = "give each path its own quotes; " + fix;
  if (pattern.find_first_of("\\\t\b\f") != std::string::npos) fix = "write paths with `/`, not `\\`";
  if (is_folder(base / pattern))
    fix = fmt::format("it is a folder: write \"{}\"", (fs::path(pattern) / "*.cpp").string());
  if (typed != pattern) fix = "install that package in the Python that is built for, or name another with --python";
  fail(node, fmt::format("\"{}\" matches no {}", typed, kind), fix);
}

void ListReader::add_sources(const toml::node& node, const std::string& pattern, const Strings& endings,
                             Settings& settings) {
  for (const fs::path& source : find(node, pattern, is_file, "file")) {
    if (has_item(settings.exclude, source.native())) continue;
    if (!has_item(endings, source.extension().string())) {
      fail(node, fmt::format("{} is not a {} source", source.string(), endings.size() == 1 ? "C" : "C++ or CUDA"),
           fmt::format("sources end in {}; headers are found through include_dirs", join_prose(endings, "or")));
    }
    // nvcc follows links, so the plan must see an odd name that lies behind one.
    settings.sources.push_back(is_cuda_source(source) && !is_plain(resolved(source).native()) ? resolved(source)
                                                                                              : source);
  }
}

std::string ListReader::read_define(const toml::node& node, std::string text) const {
  text = without_option(text, Role::define);
  const std::string name = text.substr(0, text.find_first_of("=("));
  if (looks_like_several_defines(text)) {
    fail(node, fmt::format("\"{}\" looks like several defines, but an item is one", text),
         "give each its own quotes; if it is one, put its value in brackets or quotes");
  }
  if (!is_identifier(name)) {
    fail(node, fmt::format("the define \"{}\" does not start with a macro's name", text),
         "write \"NAME\" or \"NAME=value\", one to an item, with no space around the `=`");
  }
  return text;
}

void ListReader::refuse_several_flags(const toml::node& node, const std::string& text, Dialect dialect,
                                      const Strings& earlier) const {
  const Invocation with_previous(dialect, {earlier.empty() ? "" : earlier.back(), text});
  const Option option = with_previous.options().back();
  const bool is_for_a_shell =
      dialect == Dialect::nvcc && option.dialect != dialect && with_previous.arguments().size() == 1;
  if (is_reading_a_call_ || is_for_a_shell || (names_a_path(option, base_) && is_taken(base_ / option.value))) return;
  const std::string define = without_option(text, Role::define);
  if (define != trim(text) ? looks_like_several_defines(define)
                           : search("^-[^ /]* |^-.* --?[A-Za-z][^ /]*( |$)", text).has_value()) {
    fail(node, fmt::format("\"{}\" looks like several arguments, but an item is passed as one", text),
         fmt::format("write \"{}\"", join(split(text, " "), "\", \"")));
  }
}

// Compilers run in a private folder.
Strings ListReader::with_whole_paths(Dialect dialect, const Strings& flags) {
  const Invocation in_packages = Invocation(dialect, flags).rewritten([&](Option& option) {
    if (option.value.starts_with(kSitePackages))
      option.value = base_of(option.value) / without_site_packages(option.value);
    return true;
  });
  return with_absolute_paths(in_packages, base_).words();
}

std::string ListReader::read_dependency(const toml::node& node, const std::string& text) const {
  const Strings known(std::begin(kPackageNames), std::end(kPackageNames));
  if (has_item(known, lowercase(text))) return lowercase(text);
  fail(node, fmt::format("there is no dependency \"{}\"", text.substr(0, 100)),
       fmt::format("name {}; anything else goes in include_dirs and libraries", join_prose(known, "or")));
}

void ListReader::add_item(const toml::node& node, const ListKey& key, Settings& settings) {
  static const Strings kEndings = {".cpp", ".cc", ".cxx", ".c++", ".C", ".c", ".S", ".s", ".cu", ".cuh"};
  const std::string text = as_text(node, key.name);
  const bool is_c = key.member == &Settings::c_sources;
  Strings& items = is_c ? settings.sources : settings.*key.member;
  append(settings.as_typed, {key.name, text});
  const size_t known = items.size();
  if (&items == &settings.sources) {
    add_sources(node, text, is_c ? Strings{".c"} : kEndings, settings);
    for (size_t i = known; i < items.size(); ++i) {
      settings.as_typed.push_back(fs::path(items[i]).filename());
      if (is_c) settings.c_sources.push_back(items[i]);
    }
  } else if (key.member == &Settings::exclude) {
    const std::string pattern = is_folder(base_of(text) / without_site_packages(text)) ? text + "/**/*" : text;
    for (const fs::path& file : find(node, pattern, is_file, "file")) append(items, {file, resolved(file)});
  } else if (key.member == &Settings::include_dirs) {
    for (const fs::path& folder : find(node, text, is_folder, "folder")) items.push_back(folder);
  } else if (key.member == &Settings::defines) {
    items.push_back(read_define(node, text));
  } else if (key.member == &Settings::dependencies) {
    items.push_back(read_dependency(node, text));
  } else if (key.member == &Settings::libraries) {
    const std::string name = has_text(text, " ") ? text : without_option(text, Role::library);
    if (!search("^[A-Za-z0-9_:][A-Za-z0-9_.+-]*$", name)) {
      fail(node, fmt::format("\"{}\" is not a library's name", text),
           "write \"aio\" for libaio.so, one to an item; a path goes in link_flags");
    }
    items.push_back(search("^lib(.+)\\.(so|a)$", name).value_or(Strings{"", name})[1]);
  } else {
    refuse_several_flags(node, text, key.member == &Settings::nvcc_flags ? Dialect::nvcc : Dialect::cc, items);
    items.push_back(text);
  }
  if (&items != &settings.sources && key.member != &Settings::include_dirs) return;
  const bool can_move = !text.starts_with('/') && !text.starts_with("~/");
  for (size_t i = known; i < items.size(); ++i) {
    settings.as_found.push_back(can_move ? fs::path(items[i]).lexically_relative(base_of(text)).string() : items[i]);
  }
}

void ListReader::add_groups(const toml::node& node, const std::string& header, Settings& settings) {
  for (const auto& [name, entry] : as_table(node, header + ".GROUP")) {
    const std::string own_header = fmt::format("{}.{}", header, entry.is_table() ? name.str() : "GROUP");
    const toml::table& table = as_table(entry, own_header);
    check_keys(table, with_list_keys({"archs"}), fmt::format("in [{}]", own_header),
               {{"min_arch", "a group lists its architectures in `archs`."}});
    if (!table.contains("sources") && !table.contains("c_sources")) {
      fail(table, fmt::format("[{}] has no `sources`", own_header), "list the files that its flags are for");
    }
    Group group{read_settings(table, own_header, settings)};
    for (const toml::node* item : items_of(table, "archs")) {
      try {
        append(group.archs, parse_arch_list(as_text(*item, "archs"), "`archs`"));
      } catch (const Error& error) {
        if (error.problem().kind != Kind::arch_spelling) throw;
        fail(*item, error.problem().cause, error.problem().fix);
      }
    }
    group.archs = normalized(group.archs);
    append(settings.as_typed, {"group", std::string(name.str()), join(arch_texts(group.archs), " ")});
    for (const auto list : {&Settings::sources, &Settings::c_sources, &Settings::link_flags, &Settings::libraries,
                            &Settings::dependencies, &Settings::as_typed, &Settings::as_found}) {
      append(settings.*list, group.settings.*list);
    }
    settings.groups.push_back(std::move(group));
  }
}

Settings ListReader::read_settings(const toml::table& table, const std::string& header, const Settings& outer) {
  Settings settings;
  settings.exclude = outer.exclude;
  // Exclusions come first, so that a pattern may match files that are no sources.
  for (const bool is_exclude : {true, false}) {
    for (const ListKey& key : kListKeys) {
      if ((key.member == &Settings::exclude) != is_exclude) continue;
      for (const toml::node* item : items_of(table, key.name)) add_item(*item, key, settings);
    }
  }
  for (Strings* flags : {&settings.cxx_flags, &settings.c_flags, &settings.link_flags})
    *flags = with_whole_paths(Dialect::cc, *flags);
  settings.nvcc_flags = with_whole_paths(Dialect::nvcc, settings.nvcc_flags);
  if (const toml::node* groups = table.get("group")) add_groups(*groups, header + ".group", settings);
  return settings;
}

}  // namespace opsbuild
