// Works out what a wheel that `opsbuild wheel` has just built needs of a machine, and how its name says so.
#pragma once

#include "compile/workplace.hpp"
#include "session/worker.hpp"

namespace opsbuild {

// Notes what an extension's library will not show: the CPU features that its compiles may use, and the files they read.
void note_facts_for_wheel(const std::string& extension, const Commands& commands, const Workplace& place,
                          const Worker& worker);
// The same, for a command that has not gone through the cache.
void note_flags_for_wheel(const std::string& name, const Invocation& command, const fs::path& work,
                          const Worker& worker);

// Throws if the wheel must not be published. It also takes the builder's folders out of the libraries' run paths.
protocol::WheelDescription describe_wheel(const protocol::DescribeWheel& request, const Worker& worker);

// The lowest manylinux version whose systems all have these symbol versions; empty if there is none.
std::string manylinux_glibc(const SymbolVersions& needed);

}  // namespace opsbuild
