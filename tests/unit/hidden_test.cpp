#include "support/hidden.hpp"

#include "invocation/hidden_flags.hpp"
#include "testing.hpp"

namespace opsbuild {

TEST_CASE("a folder of any name is hidden and found again, alone or in a message") {
  const ScratchFolder scratch(temporary_root());
  CHECK(rc::check([&] {
    const auto name = [] { return "zq" + *rc::gen::resize(8, text_of("ab %'\":,.-\xff")) + "zq"; };
    const std::string folder = scratch.path() / name() / name();
    write_file(folder + "/a.h", "");
    RC_ASSERT(!has_text(hidden_path(folder), "zq") && hidden_path(hidden_path(folder)) == hidden_path(folder));
    RC_ASSERT(Revealer()(hidden_path(folder)) == folder);
    const std::string text = folder + "/a.h:1: add `-I" + folder + "`, or 1/2 of " + folder + ".";
    RC_ASSERT(elided(hidden_in_text(text)) == "/.../a.h:1: add `-I/...`, or 1/2 of /....");
    RC_ASSERT(revealed_in_text(hidden_in_text(text)) == text);
  }));
}

TEST_CASE("a name that this machine lacks stays hidden") {
  CHECK(elided(Revealer()(hidden_path("/usr") + "/%0123456789abc123/a.h")) == "/usr/.../a.h");
}

TEST_CASE("a message keeps a flag's name and a short setting, and loses a value") {
  const std::vector<Strings> commands = {{"c++", "-DKEY=\"s3cret\"", "-DT=double", "-DN=1", "-ftoken=abc123"}};
  CHECK(without_values("-DKEY=\"s3cret\" s3cret, double, -DN=1 -ftoken=abc123", commands) ==
        "-DKEY=*** ***, double, -DN=1 -ftoken=***");
}

}  // namespace opsbuild
