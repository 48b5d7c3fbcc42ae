#include "experiment/safe_edits.hpp"

#include <fmt/format.h>

#include "experiment/clue.hpp"

namespace opsbuild {
namespace {

using SourceTokens = std::vector<std::string_view>;

bool is_in_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
}

size_t end_of(std::string_view text, std::string_view mark, size_t from) {
  const size_t at = text.find(mark, from);
  return at == std::string_view::npos ? text.size() : at + mark.size();
}

// The length of the comment, literal, word or sign with which the text begins.
size_t token_length(std::string_view text) {
  if (text.starts_with("//")) return std::min(text.find('\n'), text.size());
  if (text.starts_with("/*")) return end_of(text, "*/", 2);
  size_t end = 1;
  if (text[0] == '"' || text[0] == '\'') {
    while (end < text.size() && text[end] != text[0] && text[end] != '\n') end += text[end] == '\\' ? 2 : 1;
    return std::min(end + 1, text.size());
  }
  if (!is_in_word(text[0])) return end;
  const bool is_number = std::isdigit(static_cast<unsigned char>(text[0])) != 0;
  while (end < text.size() && (is_in_word(text[end]) || (is_number && text[end] == '\''))) ++end;
  if (!text.substr(end - 1).starts_with("R\"")) return end;
  const std::string_view delimiter = text.substr(end + 1, 17);
  return end_of(text, fmt::format("){}\"", delimiter.substr(0, delimiter.find('('))), end);
}

// The name in an #include is taken apart like code.
SourceTokens source_tokens(std::string_view text) {
  SourceTokens tokens;
  for (bool is_in_include = false; !text.empty();) {
    const size_t length = is_in_include && text[0] == '"' ? 1 : token_length(text);
    const std::string_view token = text.substr(0, length);
    const bool is_directive = !tokens.empty() && tokens.back() == "#";
    if (token == "\n" || (is_directive && token == "include")) is_in_include = token != "\n";
    const bool is_test = is_directive && (token.starts_with("if") || token == "elif" || token == "undef");
    if (!has_text(kBlanks, token.substr(0, 1)) && token != "\\") tokens.push_back(token);
    text.remove_prefix(is_test ? std::min(text.find('\n'), text.size()) : length);
  }
  return tokens;
}

// Where an #include may be added: after the macros with which a file begins, since those are often settings for
// headers.
size_t place_for_include(std::string_view source) {
  size_t place = source.starts_with("\xEF\xBB\xBF") ? 3 : 0;  // a byte order mark
  std::string line;                                           // so far, without blanks and comments
  bool is_continued = false;
  for (size_t at = place; at < source.size();) {
    const std::string_view token = source.substr(at, token_length(source.substr(at)));
    at += token.size();
    if (token == "\n" && !is_continued) {
      if (line.starts_with("#define") || line.starts_with("#undef")) {
        place = at;
      } else if (!line.empty() && line != "#pragmaonce") {
        break;
      }
      line.clear();
    }
    is_continued = token == "\\" || (is_continued && token == "\r");
    if (!has_text(kBlanks, token.substr(0, 1)) && !token.starts_with("//") && !token.starts_with("/*")) line += token;
  }
  return place;
}

}  // namespace

std::string with_absolute_places(const std::string& output, const fs::path& folder) {
  Strings lines = split(output, "\n");
  for (std::string& line : lines) {
    const auto named = search("^(In file included from | +from )?([^/ :(][^:(]*)[:(][0-9]", line);
    if (named && is_file(folder / (*named)[2])) line.insert((*named)[1].size(), folder.native() + "/");
  }
  return join(lines, "\n");
}

std::string edited(std::string_view source, const Rewrite& rewrite) {
  const SourceTokens tokens = source_tokens(source);
  const SourceTokens wanted = source_tokens(rewrite.old_text);
  std::string result;
  const char* copied_to = source.data();
  SourceTokens callers = {""};  // for each bracket that is open, the token before it
  for (size_t i = 0; !wanted.empty() && i + wanted.size() <= tokens.size(); ++i) {
    const bool matches = std::equal(wanted.begin(), wanted.end(), tokens.begin() + static_cast<ptrdiff_t>(i));
    if (matches && tokens[i].data() >= copied_to && has_text(callers.back(), rewrite.caller)) {
      const char* end = tokens[i + wanted.size() - 1].end();
      result.append(copied_to, tokens[i].data()).append(trim(rewrite.new_text));
      // The lines keep their numbers, and a macro its continuation.
      std::copy_if(tokens[i].data(), end, std::back_inserter(result), [](char c) {
        return has_text("\\\r\n", {&c, 1});
      });
      copied_to = end;
    }
    if (tokens[i] == "(" || tokens[i] == "{") callers.push_back(i == 0 ? "" : tokens[i - 1]);
    if ((tokens[i] == ")" || tokens[i] == "}") && callers.size() > 1) callers.pop_back();
  }
  result.append(copied_to, source.end());
  if (rewrite.header.empty() || (!wanted.empty() && result == source)) return result;
  return result.insert(place_for_include(result),
                       fmt::format("#include <{}>{}", rewrite.header, has_text(source, "\r\n") ? "\r\n" : "\n"));
}

std::vector<SafeEdit> safe_edits_for(const FailedWork& work, const Machine& machine, const fs::path& folder) {
  if (work.stage != Stage::compile) return {};
  const Clue clue{work,       machine, attempt_at(work),   with_absolute_places(work.output, folder),
                  work.guess, {},      {real_clock(), 60}, real_runner()};
  const std::optional<Place> place = clue.own_place();
  if (!place) return {};
  std::vector<SafeEdit> edits;
  if (work.guess.rewrite.meaning == Meaning::is_kept) {
    // The text is in the file of the error, or in one that uses a macro of that file's.
    for (const std::string& line : split(clue.output, "\n")) {
      const std::optional<Place> named = place_in(line);
      if (!named || !clue.is_own_file(named->file) || has_item(edits, SafeEdit{named->file, work.guess.rewrite}))
        continue;
      const std::string text = source_text(named->file);
      if (edited(text, work.guess.rewrite) != text) edits.push_back({named->file, work.guess.rewrite});
    }
    return edits;
  }
  // Two headers of a project may well give one name two meanings.
  Paths folders = clue.include_folders();
  std::erase_if(folders, [&](const fs::path& each) {
    return !has_item(machine.torch.include_dirs, each) && !is_file(each / "cuda_runtime.h");
  });
  for (const std::string& header : find_undeclared(clue, folders).headers)
    edits.push_back({place->file, {.header = header, .meaning = Meaning::is_kept}});
  return edits;
}

}  // namespace opsbuild
