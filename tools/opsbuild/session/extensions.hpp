// Serves the requests of a setup.py: its compiles run here, and setuptools links.
#pragma once

#include "session/worker.hpp"

namespace opsbuild {

protocol::Outputs read_commands(const protocol::ReadCommands& request, Worker& worker);

// Compiles all the extensions in one graph, and puts each object that could be made in its place.
protocol::CompiledExtensions compile_extensions(const protocol::CompileExtensions& request, Worker& worker);

// Runs a link that has failed once more, and says why it fails.
Problem explain_link(const protocol::ExplainLink& request, Worker& worker);

void add_torch_note(const protocol::AddTorchNote& request, Worker& worker);

}  // namespace opsbuild
