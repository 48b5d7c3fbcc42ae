#include <fmt/format.h>

#include "experiment/safe_edits.hpp"
#include "invocation/depfile.hpp"
#include "session/front.hpp"
#include "session/progress.hpp"
#include "session/uv.hpp"
#include "support/quoting.hpp"
#include "testing.hpp"

using namespace opsbuild;

TEST_CASE("only what make or ninja starts for a build is a step") {
  const auto tool_above = [](const Strings& lines) {
    std::vector<Ancestor> ancestors;
    for (const std::string& line : lines) ancestors.push_back({0, split(line, " ")});
    const Ancestor* tool = build_tool_among(ancestors, {"c++", "-c", "a.cpp"});
    return tool == nullptr ? "" : join(tool->words, " ");
  };
  CHECK(tool_above({"/bin/sh -c line", "/usr/bin/ninja -j9", "cmake --build b", "python setup.py"}) ==
        "/usr/bin/ninja -j9");
  CHECK(tool_above({"make inner", "sh -c line", "gmake outer"}) == "gmake outer");
  CHECK(tool_above({"python launcher.py c++ -c a.cpp", "cmake -E env", "make"}) == "make");
  CHECK(tool_above({"make", "cmake -P script", "make all"}) == "make all");
  CHECK(tool_above({"make cmTC_1/fast", "cmake -S . -B b", "make"}).empty());
  CHECK(tool_above({"ninja", "python /bin/ninja", "cmake -E env", "python /bin/cmake .."}).empty());
  CHECK(tool_above({"sh ./configure", "sh -c line", "make"}).empty());
  CHECK(tool_above({"python train.py", "make train"}).empty());
  CHECK(tool_above({"buildcache c++ -c a.cpp", "ninja"}).empty());
  CHECK(tool_above({}).empty());
}

TEST_CASE("a list of headers is written as its command asks") {
  const auto written = [](const std::string& line) {
    const auto request = depfile_request(Invocation::of_command(split(line, " ")));
    return request ? fmt::format("{} {} {}", request->file, request->lists_system_headers,
                                 depfile_text(*request, {"a.c", "b.h"}))
                   : "";
  };
  CHECK(written("cc -c a.c -o x/a.c.o").empty());
  CHECK(written("cc -MD -c a.c -o x/a.c.o") == "x/a.c.d true x/a.c.o: \\\n a.c \\\n b.h\n");
  CHECK(written("cc -MMD -MP -MFf -MQ $a -MT b -o o") == "f false $$a b: \\\n a.c \\\n b.h\nb.h:\n");
  CHECK(written("cc -Wp,-MD,f -o o").starts_with("f true o:"));
  CHECK(written("nvcc --generate-dependencies-with-compile --dependency-output f -o o").starts_with("f true o:"));
  CHECK(rc::check([] {
    const auto name = rc::gen::map(rc::gen::container<std::string>(rc::gen::elementOf(std::string("a/ #$."))),
                                   [](const std::string& text) { return "x" + text + "y"; });
    const auto files = *rc::gen::unique<Strings>(name);
    RC_ASSERT(parse_depfile(depfile_text({"", "a.o"}, files)) == files);
  }));
}

TEST_CASE("an edit changes only the code that it is about") {
  const Rewrite dispatch{".type(),", ".scalar_type(),", "", Meaning::is_kept, "DISPATCH"};
  CHECK(edited("AT_DISPATCH_ALL(x . type() ,n, [&] { f(y.type(), 1); }); g(z.type(), 2);", dispatch) ==
        "AT_DISPATCH_ALL(x .scalar_type(),n, [&] { f(y.type(), 1); }); g(z.type(), 2);");
  const Rewrite renamed{"OLD(", "NEW(", "new.h"};
  const std::string untouched = "// OLD(\n/* OLD( */ \"\\\"OLD(\" R\"x()\" OLD()x\" MY_OLD(1'0)\n#if OLD(1)\n";
  CHECK(edited(untouched, renamed) == untouched);
  CHECK(edited(untouched + "OLD \\\n(", renamed) == "#include <new.h>\n" + untouched + "NEW(\\\n");
  CHECK(edited("#include \"THC/THC.h\"\n", {"THC/THC.h", "b.h"}) == "#include \"b.h\"\n");
  CHECK(rc::check([&] {
    const Strings pieces = {"OLD", "(",  ")",  " ",   "\n", "\"", "'",       "\\",
                            "//",  "/*", "*/", "R\"", "#",  "if", "include", "1"};
    const std::string source = join(*rc::gen::container<Strings>(rc::gen::elementOf(pieces)), "");
    const std::string result = edited(source, {"OLD(", "NEW("});
    RC_ASSERT(std::ranges::count(result, '\n') == std::ranges::count(source, '\n'));
    RC_ASSERT(edited(source, {"OLD", "OLD"}) == source);
  }));
}

TEST_CASE("a build is told of at once, as it gets on, and each minute") {
  ProgressLines lines(20);
  const auto count = [&](double time_s, const std::string& counts) {
    lines.take({.what = protocol::Happening::counted,
                .text = "{" + counts + R"(,"is_last":false})",
                .package = "demo",
                .process = 1,
                .time_s = time_s});
  };
  const auto at = [&](double now_s, bool is_running = true) {
    return join(lines.due(now_s, [&](int) { return is_running; }), "|");
  };
  lines.take({.what = protocol::Happening::began, .package = "demo", .process = 1, .time_s = 100});
  CHECK(at(101).empty());
  count(102, R"("planned":12,"compiled":0,"cached":2)");
  CHECK(at(102) == "opsbuild: building `demo` from source: 2 of 12 files done, after 0:02");
  CHECK(at(140).empty());
  CHECK(at(152).ends_with("2 of 12 files done, after 0:52"));
  count(160, R"("planned":0,"compiled":2,"cached":0)");
  CHECK(at(161).empty());
  CHECK(at(172).ends_with("4 of 12 files done, after 1:12, about 5 min left"));
  count(180, R"("planned":-8,"compiled":0,"cached":0)");
  lines.take({.what = protocol::Happening::investigating, .package = "demo"});
  CHECK(at(230).ends_with("4 of 12 files done and 8 failed, after 2:10; looking for a fix, which --no-diagnose skips"));
  lines.take({.what = protocol::Happening::lost, .package = "demo"});
  count(240, R"("planned":8,"compiled":0,"cached":0)");
  CHECK(has_text(at(290), "4 of 12 files done, after 3:10, about"));
  CHECK(at(900, false).empty());
}

TEST_CASE("uv first installs only what its lock has a wheel for") {
  CHECK(options_to_build_nothing("[[package]]\nname='a'\nwheels=[{url='u'}]\n[[package]]\nname='b'\n") ==
        Strings{"--no-install-package=b"});
  CHECK(options_to_build_nothing("[[package").empty());
}
