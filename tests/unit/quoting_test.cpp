#include "support/quoting.hpp"

#include "compile/ninja_run.hpp"
#include "support/process.hpp"
#include "testing.hpp"

namespace opsbuild {

constexpr const char* kAwkward = "ab $:'\"\\`#|;&*?~(){}<>!\t=,-%\xC3\xA9\xFF";

TEST_CASE("the real shell reads quoted words back unchanged") {
  CHECK(rc::check([] {
    const Strings words = *rc::gen::nonEmpty(rc::gen::container<Strings>(text_of(std::string(kAwkward) + "\n\r")));
    RC_ASSERT(run({{"/bin/sh", "-c", "printf '%s\\1' " + shell_join(words)}}).output == join(words, "\1") + "\1");
    RC_ASSERT(shell_split(shell_join(words)).value() == words);
  }));
}

TEST_CASE("any argument reaches its program through the real ninja unchanged") {
  const ScratchFolder folder(temporary_root());
  const fs::path inner = folder.path() / "a $b 'c'";
  fs::create_directory(inner);
  CHECK(rc::check([&] {
    const Strings words = *rc::gen::resize(20, rc::gen::nonEmpty(rc::gen::container<Strings>(text_of(kAwkward))));
    // It also passes through a variable, in another folder.
    Step step{"out",
              {},
              {{"/bin/sh", "-c", "printf '%s\\1' \"$WORD\" \"$@\" > ../out", "sh"}, inner, {{"WORD", words[0]}}},
              ""};
    step.command.argv.insert(step.command.argv.end(), words.begin() + 1, words.end());
    write_file(folder.path() / "build.ninja", ninja_file({step}, folder.path()));
    fs::remove(folder.path() / "out");
    RC_ASSERT(run({{find_program("ninja")}, folder.path()}).ok());
    RC_ASSERT(read_file(folder.path() / "out") == join(words, "\1") + "\1");
  }));
}

TEST_CASE("ninja is never given a line break") {
  CHECK_HAS(usage_problem([] { ninja_escape("a\nbuild x: phony"); }).cause, "line break");
}

TEST_CASE("variables are split as the shell would split them") {
  CHECK(shell_split(R"( -DA="b c"  -I'x y'\ z "" "\"\n" )") == Strings{"-DA=b c", "-Ix y z", "", "\"\\n"});
  CHECK_FALSE(shell_split("-DA='b"));
  CHECK(clean_value(" \"-O2 -g\"\r\n") == "-O2 -g");
  CHECK(clean_value("\"a\" \"b\"") == "\"a\" \"b\"");
}

TEST_CASE("a depfile gives back the paths that the real compiler read") {
  const ScratchFolder folder(temporary_root());
  const Strings names = {"a b.h", "c$d.h", "e#f.h", "g\\h.h", "i\\ j.h", "k:l.h", "m\tn.h", "\xC3\xA9.h"};
  Strings argv = {find_program("c++"), "-nostdinc", "-M", "-MP", "main.cpp"};
  write_file(folder.path() / "main.cpp", "");
  for (const std::string& name : names) {
    write_file(folder.path() / name, "");
    append(argv, {"-include", name});
  }
  Strings expected = {"main.cpp"};
  append(expected, names);
  CHECK(parse_depfile(run({argv, folder.path()}).output) == expected);
  CHECK(parse_depfile("x.o : a.cu \\\n    /usr/b.h\n") == Strings{"a.cu", "/usr/b.h"});  // nvcc's form
}

}  // namespace opsbuild
