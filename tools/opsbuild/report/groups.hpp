// One row for each group of entries: how many a job would be served here, and what is wrong with the others.
#pragma once

#include "prefix/entry.hpp"
#include "report/verdict.hpp"

namespace opsbuild {

struct GroupRow {
  std::string name;
  // `ready` says that some entries fit and that none is damaged. Only a job knows which keys it will ask for.
  Status status = Status::missing;
  std::optional<Problem> problem = {};
  ToolRelease tool = {};
  Entries current = {};  // all that are whole and that no newer one has replaced
  Entries fitting = {};
  std::optional<Problem> fault = {};  // an entry is damaged or cannot be read, whichever machine it is for
  bool is_incidental = false;         // all its entries are
  bool has_tool = false;              // it is installed, in any release

  Strings gpu_archs() const;  // of those that fit
};

std::vector<GroupRow> judge_groups(const Strings& groups, const NamedPrefix& where, const Platform& platform,
                                   const Host& host);

// `names`, with a tool's name replaced by those of its groups, unless one of `ops` has that name.
Strings with_tools_expanded(const Strings& names, const Strings& groups, const Strings& ops);

}  // namespace opsbuild
