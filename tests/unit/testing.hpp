// Catch2 (version 2 or 3), RapidCheck, and the values that several tests start from.
#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif
#include <rapidcheck.h>

#include "model/machine.hpp"
#include "prefix/record.hpp"

#define CHECK_HAS(text, part)                        \
  do {                                               \
    const std::string whole{std::string_view(text)}; \
    INFO(whole);                                     \
    CHECK(has_text(whole, part));                    \
  } while (false)

namespace opsbuild {

template <typename Action>
Problem usage_problem(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    CHECK(error.exit() == Exit::usage);
    return error.problem();
  }
  return {"no error", "no error"};
}

// Text that is dense in the given characters.
inline rc::Gen<std::string> text_of(const std::string& alphabet) {
  return rc::gen::container<std::string>(rc::gen::elementOf(alphabet));
}

// torch 2.13 for CUDA 13.0, GCC 12, a complete toolkit, and no GPU.
inline Machine usual_machine() {
  Machine machine;
  machine.python.executable = "/env/bin/python";
  machine.python.version = "3.12.1";
  machine.python.include_dir = "/env/include";
  machine.python.has_headers = true;
  machine.torch.version = "2.13.0";
  machine.torch.cuda = "13.0";
  machine.torch.include_dirs = {"/torch/include"};
  machine.torch.archs = parse_arch_list("7.0 8.0 9.0", "");
  machine.compiler.path = "/usr/bin/c++";
  machine.compiler.version = "12.2.0";
  machine.cuda_wanted = true;
  machine.toolkit.nvcc = "/cuda/bin/nvcc";
  machine.toolkit.version = "13.0";
  machine.toolkit.host_compiler = machine.compiler.path;
  machine.toolkit.archs = parse_arch_list("7.5 8.0 8.6 8.7 9.0 9.0a 10.0 10.0f 12.0", "");
  machine.cpu = {"x86_64", "", {"avx", "avx2"}, 4};
  return machine;
}

inline Record usual_record() {
  Record record;
  record.name = "demo";
  record.version = "1.0.0";
  record.abi = "stable";
  record.build = "demo-" + std::string(32, '0');
  record.library = "libopsbuild_demo.so.1.0.0";
  record.needs.family = "x86_64";
  record.backends = {"cpu"};
  return record;
}

}  // namespace opsbuild
