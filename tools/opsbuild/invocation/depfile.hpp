// The list of the files that a compile has read, as its command asks for it. Pure: nothing here reads a file.
#pragma once

#include "invocation/invocation.hpp"

namespace opsbuild {

struct DepfileRequest {
  std::string file;
  std::string targets;  // in make's syntax
  bool lists_system_headers = true;
  bool has_rule_for_each_header = false;
};

// Empty if the command, which names its output, asks for none.
std::optional<DepfileRequest> depfile_request(const Invocation& compile);

// As with -M, which compiles nothing.
bool only_lists_headers(const Invocation& command);

// `read` begins with the source.
std::string depfile_text(const DepfileRequest& request, const Strings& read);

}  // namespace opsbuild
