#include "inputs/header_tests.hpp"

#include <fmt/format.h>

#include "testing.hpp"

namespace opsbuild {

TEST_CASE("tests for a header whose name is known") {
  for (const char* text : {
           "#if __has_include(<a/b.h>) && __has_include_next( \"c.h\" )",
           "#if defined(__has_include)\n#define __has_include(x) 0",
           "#define CONFIG <a.h>\n#if __has_include(CONFIG)",
           "#if defined(USERS_HEADER) && __has_include(USERS_HEADER)",
           "#define FMT_HAS_INCLUDE(x) __has_include(x)\n#if FMT_HAS_INCLUDE(<version>)",
           "#define HAVE(...) __has_include(__VA_ARGS__)\n#if HAVE(\"a.h\")",
           "#define b 1\n#if __has_include(<a/b.h>)",
           "#define A(x) B(x) || __has_include(x)\n#define B(x) A(x)\n#if B(<a.h>)",
       }) {
    CHECK(test_of_unknown_header({text}, {}).empty());
  }
  CHECK(test_of_unknown_header({"#if __has_include(CONFIG)"}, {"CONFIG=\"a.h\""}).empty());
}

TEST_CASE("tests for a header whose name macros put together") {
  CHECK(test_of_unknown_header({"#if __has_include(STRING(a.h))"}, {}) == "__has_include(STRING(a.h))");
  for (const char* text : {
           "#define NAME STRING(a.h)\n#if __has_include(NAME)",
           "#define NAME OTHER\n#elif __has_include (NAME)",
           "#define FOLDER v2\n#define NAME <FOLDER/a.h>\n#if __has_include(NAME)",
           "#define H __has_include\n#define G H\n#if G(STRING(a.h))",
           "#define HAVE(x) __has_include(#x)",
           "#define HAVE(x) __has_include(<lib/x.h>)",
           "#define HAVE(x, y) __has_include(y)",
           "#define FOUND __has_include(\\\n  JOIN(a, .h))",
       }) {
    INFO(text);
    CHECK_FALSE(test_of_unknown_header({text}, {}).empty());
  }
  CHECK_FALSE(test_of_unknown_header({"#if __has_include(CONFIG)"}, {"CONFIG=STRING(a.h)"}).empty());
}

TEST_CASE("a test for a header is followed through any chain of macros, in any order of files") {
  CHECK(rc::check([] {
    const int depth = *rc::gen::inRange(0, 6);
    const bool is_pasted = *rc::gen::arbitrary<bool>();
    const auto macro = [](int level) { return level == 0 ? "__has_include" : fmt::format("M{}", level); };
    Strings texts = {fmt::format("#if {}({})", macro(depth), is_pasted ? "STRING(a.h)" : "<a.h>")};
    for (int level = 1; level <= depth; ++level)
      texts.push_back(fmt::format("#define {}(x) {}{}(x)", macro(level), macro(level - 1), *text_of(" \t")));
    std::rotate(texts.begin(), texts.begin() + *rc::gen::inRange(0, depth + 1), texts.end());
    RC_ASSERT(test_of_unknown_header(texts, {}).empty() != is_pasted);
    test_of_unknown_header({"#define " + *text_of("ab(),#<>\". ") + "has_include" + *text_of("ab(),#<>\". ")}, {});
  }));
}

}  // namespace opsbuild
