#include "inputs/preamble.hpp"

#include <fmt/format.h>

#include "inputs/directives.hpp"
#include "support/hash.hpp"

namespace opsbuild {
namespace {

// torch/extension.h expands to about 10 MB, and the standard library to 1 MB.
constexpr size_t kWorthPrecompilingBytes = 2 << 20;

// Follows the output line by line. A line marker is `# LINE "FILE" FLAGS`, where flag 1 enters a file and 2 returns.
class PreambleReader {
 public:
  explicit PreambleReader(const std::function<bool(const std::string&)>& is_system) : is_system_(is_system) {}

  void add(std::string_view line) {
    const size_t name_end = line.rfind('"');
    if (line.starts_with("# ") && name_end != std::string_view::npos) {
      const size_t name_start = line.find('"') + 1;
      const std::string_view flags = line.substr(name_end + 1);
      if (in_preamble_ && flags.starts_with(" 1")) enter(std::string(line.substr(name_start, name_end - name_start)));
      if (in_preamble_ && flags.starts_with(" 2")) leave(std::strtoul(line.data() + 2, nullptr, 10));
    } else if (line.starts_with("#include")) {
      if (system_depth_ == 0) asked_ = parse_header_name(line.substr(line.find(' ') + 1));
    } else if (line.starts_with("#define ") || line.starts_with("#undef ")) {
      if (in_preamble_ && system_depth_ > 0) macros_.append(line).push_back('\n');
    } else if (const size_t start = line.find_first_not_of(kBlanks); start != std::string_view::npos) {
      code_.append(line.substr(start)).push_back('\n');
      in_preamble_ &= system_depth_ > 0;
    }
  }

  Preprocessed result() && { return {std::move(cuts_), hash_text(code_)}; }

 private:
  void enter(const std::string& file) {
    if (system_depth_ == 0 && !is_system_(file)) {
      has_own_header_ = true;
      return;
    }
    // With no #include before it, the file is one that the compiler reads by itself.
    if (system_depth_++ == 0 && asked_) {
      current_.includes += fmt::format("#include <{}>\n", asked_->name);
      current_.last_header = file;
    }
    asked_.reset();
    current_.files.push_back(file);
  }

  void leave(size_t next_line) {
    if (system_depth_ == 0 || --system_depth_ > 0) return;
    const size_t added_bytes = code_.size() - current_.size_bytes;
    current_.size_bytes = code_.size();
    if (code_.size() < kWorthPrecompilingBytes || added_bytes < code_.size() / 10) return;
    current_.code_hash = hash_words({hash_text(code_), hash_text(macros_)});
    current_.last_line = has_own_header_ ? 0 : next_line - 1;
    cuts_.push_back(current_);
  }

  const std::function<bool(const std::string&)>& is_system_;
  std::string code_;
  std::string macros_;
  bool in_preamble_ = true;
  bool has_own_header_ = false;
  size_t system_depth_ = 0;
  std::optional<Include> asked_;
  PreambleCut current_;
  std::vector<PreambleCut> cuts_;
};

}  // namespace

Preprocessed read_preprocessed(std::string_view text, const std::function<bool(const std::string&)>& is_system) {
  PreambleReader reader(is_system);
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size());
    reader.add(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return std::move(reader).result();
}

}  // namespace opsbuild
