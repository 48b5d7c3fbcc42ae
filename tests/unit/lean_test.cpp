// What `without_unreachable` promises for any text. tests/data/lean/traps.toml tests that the meaning stays.
#include <fmt/format.h>

#include "lean/reach.hpp"
#include "testing.hpp"

namespace opsbuild {
namespace {

constexpr std::string_view kLibraryMarker = "\n# 1 \"library.h\"\n";
constexpr std::string_view kProjectMarker = "\n# 1 \"own.cpp\"\n";

std::string made_lean(const std::string& text, Bodies bodies = Bodies::expected) {
  return without_unreachable(
      text, [](std::string_view file) { return file == "library.h"; }, bodies);
}

std::string library_and_project(const std::string& library, const std::string& project) {
  return fmt::format("{}{}{}{}", kLibraryMarker, library, kProjectMarker, project);
}

// Pieces of C++ in any order, with brackets that pair. The pass would not look into other text.
std::string jumbled_code(int depth = 0) {
  static const Strings pieces = split(
      "a b A T a A ; ; ; , :: < > << = * & ~ . -> : 1 \"C\" struct class enum namespace using typedef template "
      "typename "
      "operator friend virtual static inline extern const int void requires public static_assert \n ( ( { { [",
      " ");
  static const Strings lines = {std::string(kLibraryMarker), std::string(kLibraryMarker), std::string(kProjectMarker),
                                "\n#pragma unroll a\n", "\n#pragma pack(1)\n"};
  static const Strings declarations = {"struct A;", "inline int a(A b) {\n return b; }", "int operator+(A, A);"};
  std::string text;
  for (int count = *rc::gen::inRange(0, depth == 0 ? 60 : 8); count > 0; --count) {
    const std::string piece = *rc::gen::weightedOneOf<std::string>(
        {{12, rc::gen::elementOf(pieces)}, {1, rc::gen::elementOf(lines)}, {2, rc::gen::elementOf(declarations)}});
    text += piece + " ";
    const size_t bracket = std::string_view("({[").find(piece[0]);
    if (bracket != std::string_view::npos) text += (depth < 3 ? jumbled_code(depth + 1) : "") + ")}]"[bracket];
  }
  return text;
}

// Each line that a marker or the project has, and an empty one for each of the library's.
Strings lines_outside_library(const std::string& text) {
  Strings lines;
  bool is_library = false;
  for (size_t at = 0; at < text.size();) {
    const std::string line = text.substr(at, text.find('\n', at) - at);
    if (line.starts_with("# ")) is_library = has_text(line, "library.h");
    lines.push_back(is_library && !line.starts_with("# ") ? "" : line);
    at += line.size() + 1;
  }
  return lines;
}

std::string repeated_code(std::string_view part, int times) {
  std::string text;
  for (int count = 0; count < times; ++count) text += part;
  return text;
}

}  // namespace

TEST_CASE("lean text has the same lines, markers and project's code") {
  CHECK(rc::check([] {
    const std::string text = library_and_project(jumbled_code(), jumbled_code()) + "\n";
    const Bodies bodies = *rc::gen::element(Bodies::all, Bodies::expected, Bodies::for_gpu);
    RC_ASSERT(lines_outside_library(made_lean(text, bodies)) == lines_outside_library(text));
  }));
}

TEST_CASE("any characters keep their lines when they are made lean") {
  CHECK(rc::check([] {
    const std::string text = library_and_project(*text_of("aR1 \n\"'\\#/*;:<>(){}%\xff"), "");
    RC_ASSERT(std::ranges::count(made_lean(text), '\n') == std::ranges::count(text, '\n'));
  }));
}

TEST_CASE("only what the project can reach stays of the library") {
  const std::string lean = made_lean(library_and_project(
      "struct Used { int called(); int idle(); }; struct Spare {}; int operator+(Spare, Spare); int by_adl(Used);",
      "int f(Used a) { return a.called() + by_adl(a); }"));
  CHECK_HAS(lean, "int called();");
  CHECK_HAS(lean, "int by_adl(Used);");
  CHECK(!has_text(lean, "idle"));
  CHECK(!has_text(lean, "Spare"));
}

TEST_CASE("a name in a pragma, and a kernel that is found by its arguments, stay") {
  const std::string library = "namespace at { constexpr int kSteps = 2; struct A {}; template <class T> void k(T); }";
  CHECK_HAS(made_lean(library_and_project(library, "void f() {\n#pragma unroll at::kSteps\n}")), "kSteps = 2");
  CHECK_HAS(made_lean(library_and_project(library, "void f() { k<<<1, 1>>>(at::A()); }")), "void k(T);");
}

// Clang takes the two for one function. GCC does not, and so this is no trap.
TEST_CASE("a function of C's keeps its definition in another namespace") {
  const std::string library = "namespace at { extern \"C\" inline int one() { return 1; } }";
  CHECK_HAS(made_lean(library_and_project(library, "extern \"C\" int one();")), "return 1;");
}

TEST_CASE("a GPU's compiler gets only the bodies that can bear on its code") {
  const std::string lean = made_lean(
      library_and_project(
          R"(
      inline int for_host() { return 1; }
      constexpr int constant() { return 2; }
      inline auto deduced() { return 3; }
      __attribute__((device)) inline int for_gpu() { return 4; }
      template <class T> int generic() { return 5; })",
          "__attribute__((global)) void store() { for_host(), constant(), deduced(), for_gpu(), generic<int>(); }"),
      Bodies::for_gpu);
  CHECK(!has_text(lean, "return 1;"));
  for (const int kept : {2, 3, 4, 5}) CHECK_HAS(lean, fmt::format("return {};", kept));
}

TEST_CASE("text that is too deep or too tangled to read in linear time stays whole") {
  const int times = 5000;
  for (const std::string& tangle : {repeated_code("namespace a {", times) + repeated_code("}", times),
                                    repeated_code("struct A {", times) + repeated_code("};", times),
                                    "int f() { " + repeated_code("a::", times) + "a; }",
                                    "namespace " + repeated_code("a::", times) + "a { int b; }"}) {
    const std::string text = library_and_project("int a();", tangle) + fmt::format("{}int spare();", kLibraryMarker);
    CHECK((made_lean(text) == text));
  }
}

}  // namespace opsbuild
