// Keeps the builder's folders out of the files that are shared, and finds them again on a machine that has them.
//
// A path is *hidden* by putting a hash in the place of each name in it: /home/ann/a.h becomes /%3f…/%9c…/a.h. Paths can
// still be compared, joined and moved. To *reveal* one, each folder on the way is listed until an entry has the next
// hash. So this works for any user who can see those folders, with no state of the builder's, and tells nothing to
// anybody else. A name that is not found stays hidden, and the path then leads to no file, as it should.
//
// _runtime/hidden.py is the twin. Both are held to tests/data/twins/hidden.json.
#pragma once

#include <set>
#include <unordered_map>

#include "support/files.hpp"

namespace opsbuild {

// "%" and 16 hex digits. Hiding what is hidden changes nothing, so old files and new ones can be treated alike.
std::string hidden_word(std::string_view word);
// Every name in it.
std::string hidden_path(std::string_view path);
// Every name that a "/" follows, which leaves the name of a file.
std::string hidden_folders(std::string_view path);
// The same, but a relative path that stays inside its folder is left as it is.
std::string hidden_if_outside(std::string_view path);

bool has_hidden_name(std::string_view text);

// A folder that cannot be listed, such as a /home with mode 711, does not give its names back. This notes those that
// `path` has in the user's own cache.
void remember_unlisted_names(const fs::path& path);

// It lists each folder at most once, and gives one answer for a folder, so keep it only for one look at the files.
class Revealer {
 public:
  // `path` is absolute; any other is returned as it is.
  std::string operator()(std::string_view path);

 private:
  std::string name_in(const std::string& folder, std::string_view name);

  std::unordered_map<std::string, std::string> folders_;
  std::set<std::string> listed_;
};

// These two are for a message or a flag, in which paths stand among other words. A name is hidden if it is that of a
// folder or a manifest here, or comes from a variable or from the command line.
std::string hidden_in_text(std::string_view text);
std::string revealed_in_text(std::string_view text);

// For people: the text with "..." for each run of hidden names.
std::string elided(std::string_view text);

}  // namespace opsbuild
