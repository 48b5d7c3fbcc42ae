// What the folder in which make or ninja runs says of its project.
#pragma once

#include "model/machine.hpp"
#include "session/front.hpp"

namespace opsbuild {

struct BuildTree {
  std::string name;
  fs::path root;         // of the project's sources
  fs::path description;  // the file that has its flags, for hints
};

// `source` is the step's input.
BuildTree find_build_tree(const protocol::BuildStep& step, const fs::path& source);

// How many objects the tool has still to make; 0 if it cannot be told.
int count_planned_files(const protocol::BuildStep& step, const Machine& machine);

// Empty if the text of a CMakeCache.txt lacks it.
std::string cmake_setting(std::string_view cache, const std::string& name);

}  // namespace opsbuild
