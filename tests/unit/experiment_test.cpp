#include <fmt/format.h>

#include "diagnose/linkage.hpp"
#include "diagnose/messages.hpp"
#include "experiment/clue.hpp"
#include "experiment/lab.hpp"
#include "support/annotations.hpp"
#include "support/place.hpp"
#include "testing.hpp"

namespace opsbuild {

TEST_CASE("removing an argument takes its last occurrence, and leaves the others") {
  Invocation command = Invocation::of_command({"c++", "-O2", "-isystem", "/a", "-O2", "/O2", "-c", "a.cpp", "-g"});
  CHECK(source_of(command) == "a.cpp");
  CHECK_FALSE(remove_argument(command, Invocation(Dialect::cc, {"-I/a"}).arguments()[0]));
  CHECK(remove_argument(command, Invocation(Dialect::cc, {"-O2"}).arguments()[0]));
  CHECK(command.words() == Strings{"c++", "-O2", "-isystem", "/a", "/O2", "-c", "a.cpp", "-g"});
}

TEST_CASE("an error is the same with other temporary files, and not on another line") {
  CHECK(error_signature("ptxas ./tmpxft_1-6_a.ptx, line 2; error   : no") ==
        error_signature("ptxas /tmp/x/tmpxft_2-6_a.ptx, line 2; error   : no"));
  CHECK(error_signature("/src/a.cpp:1:2: error: no") == error_signature("/copy/a.cpp:1:2: error: no"));
  CHECK(error_signature("/src/a.cpp:1:2: error: no") != error_signature("/src/a.cpp:2:2: error: no"));
}

TEST_CASE("any text is safe to read as a tool's output, and stays on one line of an annotation") {
  const Strings pieces = {"/a.cu",
                          ":1:",
                          "(2):",
                          " warning",
                          "\n",
                          "\r",
                          "%",
                          "ptxas info : ",
                          "Used ",
                          "9 registers",
                          "Compiling entry function 'k' for 'sm_90'",
                          "  ",
                          "#if A",
                          "#endif",
                          "<",
                          ">",
                          "::",
                          "("};
  CHECK(rc::check([&] {
    const std::string text = join(*rc::gen::container<Strings>(rc::gen::elementOf(pieces)), "");
    for (const std::string& warning : own_warnings(text, [](const fs::path&) { return true; })) {
      RC_ASSERT(has_text(first_line(warning), "warning"));
    }
    const std::vector<KernelUsage> kernels = parse_kernel_usage(text);
    RC_ASSERT(split(kernel_usage_table(kernels), "\n").size() <= kernels.size() + 1);
    for (const std::string& line : split(github_annotations("error", text, "/"), "\r\n")) {
      RC_ASSERT(line.starts_with("::error "));
    }
    for (const std::string& macro : macros_tested_in(text)) RC_ASSERT(has_text(text, macro));
    RC_ASSERT(!has_text(unqualified_name(text), ":"));
  }));
}

TEST_CASE("a kernel's spills are its own, and not those of a function that it calls") {
  const std::vector<KernelUsage> kernels = parse_kernel_usage(
      "ptxas info    : Compiling entry function '_Z1kv' for 'sm_80'\n"
      "ptxas info    : Function properties for _Z1kv\n"
      "    24 bytes stack frame, 8 bytes spill stores, 12 bytes spill loads\n"
      "ptxas info    : Used 32 registers, used 1 barriers, 256 bytes smem, 360 bytes cmem[0]\n"
      "ptxas info    : Function properties for _Z1gv\n"
      "    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n");
  CHECK(kernels == std::vector<KernelUsage>{{"_Z1kv", "sm_80", 32, 8, 12, 24, 256}});
}

TEST_CASE("places and names") {
  CHECK(place_in("/a b/c.cu(12): error: x").value().line == 12);
  CHECK(place_in("In file included from /a/c.h:3,").value().file == "/a/c.h");
  CHECK_FALSE(place_in("/usr/bin/ld: cannot find -lx"));
  CHECK(unqualified_name("void ns::paint<std::pair<int, int> >(float*)") == "paint");
}

}  // namespace opsbuild
