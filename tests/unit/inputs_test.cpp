#include <fmt/format.h>

#include "inputs/directives.hpp"
#include "machine/search_path.hpp"
#include "support/files.hpp"
#include "support/json.hpp"
#include "support/quoting.hpp"
#include "testing.hpp"

namespace opsbuild {

TEST_CASE("an include is found however its line is laid out") {
  CHECK(rc::check([] {
    const auto blanks = [] { return *text_of(" \t"); };
    const std::string name = "a" + *text_of("ab./ -") + "h";
    const bool is_quoted = *rc::gen::arbitrary<bool>();
    const std::string end = *rc::gen::element<std::string>("\n", "\r\n", "\r");
    const std::string split_here = *rc::gen::element<std::string>("", "\\" + end);
    const std::string text = fmt::format("int x;{0}{1}#{2}include{3}{4}{5}{6}{7} // note{0}", end, blanks(), blanks(),
                                         split_here, blanks(), is_quoted ? '"' : '<', name, is_quoted ? '"' : '>');
    RC_ASSERT(parse_directives(text).includes == std::vector<Include>({{name, is_quoted}}));
  }));
}

TEST_CASE("conditions and macros that name headers") {
  const Directives found =
      parse_directives("#if A<B && C>D || HAS( <a.h> ) || __has_include_next(\"b.h\")\n#define C <c.h>\n");
  CHECK(found.includes == std::vector<Include>{{"a.h", false, false, true}, {"b.h", true, true, true}});
  CHECK(found.macro_values == std::vector<Include>{{"c.h"}});
  CHECK_FALSE(found.uses_macro_as_name);
  CHECK_FALSE(parse_directives("#if defined(__has_include)\n").uses_macro_as_name);
  CHECK(parse_directives("#if __has_include (C)\n").uses_macro_as_name);
  CHECK(parse_directives("#include C\n").uses_macro_as_name);
}

TEST_CASE("the files that an assembler includes") {
  CHECK(parse_assembler_includes(R"(asm(".incbin \"" "/a" "/b.bin" "\"\n");)") == Strings{"/a/b.bin"});
  CHECK(parse_assembler_includes(R"(asm(".incbin " "\"a.bin\"");)") == Strings{"a.bin"});
  CHECK(parse_assembler_includes(".incbin \"/a.bin\"\n.include \"b.s\"\n") == Strings{"/a.bin", "b.s"});
}

TEST_CASE("a linker's inputs, as each linker lists them") {
  CHECK(has_item(parse_linker_inputs("x.so: \\\n  /a b/g.a\n\n/a b/g.a:\n"), "/a b/g.a"));     // GNU ld and gold
  CHECK(has_item(parse_linker_inputs("x.so: \\\n /a\\ b/g.a\n\n/a\\ b/g.a:\n"), "/a b/g.a"));  // lld
  for (const char* trace : {"/g.a\n", "-lg (/g.a)\n", "(/g.a)g.o\n", "/g.a(g.o)\n"}) {
    CHECK(has_item(parse_linker_inputs(trace), "/g.a"));
  }
  CHECK(parse_linker_command("Target: x\n ld \"-L/a b\" -L /c --library-path=/d -lg\n").values(Role::library_folder) ==
        Strings{"/a b", "/c", "/d"});
}

TEST_CASE("the members of a thin archive") {
  CHECK(rc::check([] {
    const Strings members =
        *rc::gen::container<Strings>(rc::gen::map(text_of("a./ "), [](const std::string& s) { return s + ".o"; }));
    std::string names;
    for (const std::string& member : members) names += member + "/\n";
    const std::string symbols = *text_of("ab");
    const auto header = [](const char* name, size_t size) { return fmt::format("{:<48}{:<10}`\n", name, size); };
    RC_ASSERT(parse_thin_archive("!<thin>\n" + header("/", symbols.size()) + symbols +
                                 std::string(symbols.size() % 2, '\n') + header("//", names.size()) + names) ==
              members);
  }));
}

TEST_CASE("a compiler's search path keeps its order") {
  CHECK(rc::check([] {
    const auto folders = [] {
      return *rc::gen::container<Strings>(rc::gen::map(text_of("a/ \""), [](const std::string& s) { return "/" + s; }));
    };
    const IncludePath path{folders(), folders(), folders()};
    std::string text = " /usr/lib/cc1plus -E\n";
    for (const std::string& folder : path.passed_over) text += "ignoring nonexistent directory \"" + folder + "\"\n";
    text += "#include \"...\" search starts here:\n";
    for (const std::string& folder : path.quoted) text += " " + folder + "\n";
    text += "#include <...> search starts here:\n";
    for (const std::string& folder : path.angled) text += " " + folder + "\n";
    const IncludePath found = parse_include_path(text + "End of search list.\n /usr/bin/as\n");
    RC_ASSERT(found.quoted == path.quoted && found.angled == path.angled && found.passed_over == path.passed_over);
  }));
}

TEST_CASE("words come back from a file of options") {
  CHECK(rc::check([] {
    const Strings words = *rc::gen::container<Strings>(text_of("a '\"\\\n"));
    std::string text;
    for (const std::string& word : words)
      text += "'" + replace_all(replace_all(word, "\\", "\\\\"), "'", "\\'") + "'\r\n";
    RC_ASSERT(parse_option_file(text) == words);
  }));
}

TEST_CASE("a path comes back from its form relative to any folder") {
  CHECK(rc::check([] {
    const auto path_of = [](const Strings& parts) {
      return "/" + join(*rc::gen::container<Strings>(rc::gen::elementOf(parts)), "/");
    };
    const std::string base = path_of({"a", "ab"});
    const std::string path = path_of({"a", "ab", ".."}) + *rc::gen::element<std::string>("x", "x/");
    RC_ASSERT(placed_at(base, relative_to(base, path)) == path);
  }));
}

TEST_CASE("any bytes of a path come back from a stored file") {
  CHECK(rc::check([] {
    const std::string path = *text_of("a/\\\"\xE9\xC3\xA9\xFF");
    const Json json = {{path, {path}}};
    RC_ASSERT(parse_json(stored_text(json)) == json);
  }));
}

}  // namespace opsbuild
