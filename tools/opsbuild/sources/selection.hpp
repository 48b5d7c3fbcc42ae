// Cuts a source's ops down to those that the user has named.
#pragma once

#include "sources/source.hpp"

namespace opsbuild {

enum class Substitutes { none, where_one_fits };

// Returns the names, each once. Throws a usage error for one that is not among `known`, which are the ops `where`.
Strings checked_names(const Strings& names, const Strings& known, const std::string& where);

// The named ops and their companions, or all if none is named. Throws a usage error for a name that is not there.
Selection select_ops(const Catalog& catalog, const Strings& names, Substitutes substitutes);

}  // namespace opsbuild
