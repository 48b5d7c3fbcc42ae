#include <fmt/format.h>

#include "sources/manifest/reader.hpp"
#include "testing.hpp"

namespace opsbuild {
namespace {

const std::string kHead = "schema = 1\n[op.demo]\nversion = \"1.0.0\"\nabi = \"stable\"\n";
const std::string kSmallest = kHead + "sources = [\"src/a.cpp\"]\n";

class ProjectFolder {
 public:
  ProjectFolder() {
    for (const char* name : {"src/a.cpp", "src/b.cpp", "src/k.cu", "src/a.h", "src/deep/er/c.cpp", "src/.#a.cpp"}) {
      write_file(root() / name, "");
    }
  }
  fs::path root() const { return resolved(folder_.path()); }
  Catalog parse(const std::string& text) const { return parse_manifest(text, root() / "ops.toml"); }
  Op op(const std::string& text) const { return parse(text).ops.at(0); }
  Strings sources(const std::string& list) const {
    Strings names;
    const Op parsed = op(kHead + "sources = " + list);
    for (const fs::path source : parsed.settings.sources) names.push_back(source.filename());
    return names;
  }

 private:
  ScratchFolder folder_{temporary_root()};
};

}  // namespace

TEST_CASE("a manifest is read in its own order, with the defaults first") {
  const ProjectFolder project;
  const Catalog manifest = project.parse(R"(schema = 1
    [op.zeta]
    version = "1.2.0"
    abi = "python"
    sources = ["src/*.cpp"]
    defines = ["TILE=64"]
    link_flags = ["-Lsrc", "-L", "src", "-Labsent"]
    [op.zeta.cuda]
    sources = ["src/*.cu"]
    min_arch = "sm_80"
    [op.alpha]
    version = "1"
    abi = "stable"
    sources = ["src/k.cu"]
    [defaults]
    defines = ["FIRST"]
    sources = ["src/b.cpp"])");
  const Op& zeta = manifest.ops.at(0);
  const std::string src = project.root() / "src";
  CHECK(zeta.module == "zeta");
  CHECK(zeta.settings.sources == Strings{src + "/b.cpp", src + "/a.cpp"});
  CHECK(zeta.settings.defines == Strings{"FIRST", "TILE=64"});
  CHECK(zeta.settings.link_flags == Strings{"-L" + src, "-L", src, "-L" + (project.root() / "absent").string()});
  CHECK(zeta.min_arch == "8.0");
  CHECK_FALSE(zeta.requires_cuda());
  CHECK(manifest.ops.at(1).requires_cuda());
  CHECK(manifest.ops.at(1).min_torch == "2.10");
}

TEST_CASE("patterns") {
  const ProjectFolder project;
  CHECK(project.sources("['src/**/*.cpp']") == Strings{"a.cpp", "b.cpp", "c.cpp"});
  CHECK(project.sources("['./src/deep/../[b-z].?pp', 'src/b.cpp']") == Strings{"b.cpp"});
  CHECK(project.sources("' src/a.cpp '") == Strings{"a.cpp"});
}

TEST_CASE("`**` follows links, takes each folder once, and passes over no source in silence") {
  const ProjectFolder project;
  write_file(project.root() / "vendor/v.cpp", "");
  write_file(project.root() / "outside.cpp", "");
  for (const auto& [link, target] :
       {std::pair{"linked", "../vendor"}, {"again", "deep"}, {"up", ".."}, {"deep/loop", ".."}}) {
    fs::create_symlink(target, project.root() / "src" / link);
  }
  CHECK(project.sources("['src/**/*.cpp']") == Strings{"a.cpp", "b.cpp", "c.cpp", "v.cpp"});
  fs::create_symlink("absent.cpp", project.root() / "src/broken.cpp");
  CHECK_HAS(usage_problem([&] { project.sources("['src/*.cpp']"); }).cause, "broken.cpp, which is a broken link");
}

TEST_CASE("one define or flag may have blanks in it") {
  const ProjectFolder project;
  for (const std::string define :
       {"T=unsigned int", "A=(1, B=2)", "S=\"a b=c\"", "F(x)=int y; z=x", "C=a == b", "P=std::pair<A, B>"}) {
    CHECK(project.op(fmt::format("{}defines = ['{}']", kSmallest, define)).settings.defines == Strings{define});
  }
  fs::create_directory(project.root() / "my inc");
  CHECK(project.op(kSmallest + "cxx_flags = ['-Imy inc']").settings.cxx_flags ==
        Strings{"-I" + (project.root() / "my inc").string()});
}

TEST_CASE("however the file was saved or typed, the entry is the same") {
  const ProjectFolder project;
  const std::string clean = entry_hash(project.op(kSmallest));
  for (const std::string& text :
       {"\xEF\xBB\xBF" + kSmallest, replace_all(kSmallest, "\n", "\r\n"), replace_all(kSmallest, "\n", " \t\n\n\t"),
        replace_all(kSmallest, "\"", "'"), replace_all(kSmallest, "stable", " Stable"), trim(kSmallest),
        "# \xE2\x80\x9Cit's\xE2\x80\x9D ....................... [[[[[[[[[[[[[[[[[[[[\n" + kSmallest}) {
    CHECK(entry_hash(project.op(text)) == clean);
  }
  CHECK(entry_hash(ProjectFolder().op(kSmallest)) == clean);  // in another folder
  CHECK(entry_hash(project.op(kSmallest + "defines = ['A']")) != clean);
  // Prefixes store this value: if it changes, every op in them turns stale.
  CHECK(clean == "ccc35b056004d4fdf2a39d6951efcf1c");
}

TEST_CASE("each fault gets its line, its cause and a fix") {
  struct Case {
    std::string text;
    int line;
    std::string cause;
    std::string fix;
  };
  const auto with = [](const std::string& from, const std::string& to) { return replace_all(kSmallest, from, to); };
  const std::vector<Case> cases = {
      {"", 1, "`schema` is missing", "schema = 1"},
      {"schema = 1", 1, "no ops", "[op.my_op]"},
      {with("= 1\n", "= 2\n"), 1, "newer", "upgrade"},
      {with("= 1\n", "= '1'\n"), 1, "number 1", "no quotes"},
      {with("schema", "Schema"), 1, "unknown key `Schema`", "mean `schema`"},
      {with("[op.", "[ops."), 2, "unknown key `ops`", "mean `op`"},
      {with("[op.demo]", "[[op.demo]]"), 2, "must be a table", "single brackets"},
      {with("demo", "my-op"), 2, "not a C identifier", "letters"},
      {with("[op.demo]", "[]"), 2, "name is missing", "[op.my_op]"},
      {with("\"1.0.0\"", "1.0"), 3, "quotes", "quotes"},
      {with("1.0.0", "../x"), 3, "cannot be", "1.0.0"},
      {with("version = \"1.0.0\"\n", ""), 2, "no `version`", "add version"},
      {with("\"stable\"", "stable"), 4, "", "quotes"},
      {with("stable", "pybind"), 4, "unknown ABI", "PYBIND11_MODULE"},
      {with("abi =", "abi:"), 4, "", "equals"},
      {with("abi =", "abi\xC2\xA0="), 4, "no-break space", "plain spaces"},
      {with("\"stable\"", "\xE2\x80\x9Cstable\xE2\x80\x9D"), 4, "curly quote", "straight"},
      {with("sources", "SOURCE"), 5, "unknown key", "mean `sources`"},
      {with("a.cpp", "A.cpp"), 5, "matches no file", "letter case"},
      {with("a.cpp", "a.cpp, src/b.cpp"), 5, "matches no file", "own quotes"},
      {with("/a.cpp", ""), 5, "matches no file", "src/*.cpp"},
      {with("/a", "\\a"), 5, "escape", "with `/`"},
      {with("/a", "\\b"), 5, "matches no file", "with `/`"},
      {with("a.cpp", "*"), 5, "a.h is not a C++", "include_dirs"},
      {kHead, 2, "no `sources`", "add sources"},
      {kSmallest + "include = ['src']", 6, "unknown key", "mean `include_dirs`"},
      {kSmallest + "include_dirs = ['inc']", 6, "matches no folder", "relative to"},
      {kSmallest + "min_torch = 2.10", 6, "quotes", "2.1"},
      {kSmallest + "cxx_flags = ['-O3 -g']", 6, "several arguments", "\"-O3\", \"-g\""},
      {kSmallest + "defines = 'A=1 B=2'", 6, "several defines", "own quotes"},
      {kSmallest + "defines = 'A=1,B=2'", 6, "several defines", "own quotes"},
      {kSmallest + "defines = 'A=\"x\"; B=2'", 6, "several defines", "own quotes"},
      {kSmallest + "defines = 'A=1 WITH_B'", 6, "several defines", "own quotes"},
      {kSmallest + "cxx_flags = '-DA=1 B=2'", 6, "several arguments", "write"},
      {with("/a.cpp", "/**.cpp"), 5, "`**` inside a name", "src/**/*.cpp"},
      {kSmallest + "[defaults]\nmodule = 'm'", 7, "unknown key `module`", "belongs in each op's own table"},
      {kSmallest + "defines = ['A = 1']", 6, "macro's name", "no space"},
      {kSmallest + "defines = [\"A=\\nB\"]", 6, "line break", "own quotes"},
      {kSmallest + "libraries = ['/lib/x.so']", 6, "not a library's name", "link_flags"},
      {kSmallest + "module = 'm'", 6, "not \"python\"", "remove"},
      {kSmallest + "abi = 'torch'", 6, "redefine", "keep one"},
      // The fuzzer found the first two of these. Each takes toml++ 3.3 to code that it calls unreachable.
      {kSmallest + "a = [9.0\"\xD9\x8C", 6, "right after a number", "one at each end"},
      {kSmallest + "a = 0*_?_[\"\xEF\xBB\xB7", 6, "right after a number", "one at each end"},
      {kSmallest + "a = 1.\"\xC3\xA9", 6, "right after a number", "one at each end"},
      {kSmallest + "a = \"\"\"\\\xC3\xA9\"\"\"", 6, "backslash comes before", "one line"},
      {kSmallest + "; note", 6, "", "`#`"},
      {kSmallest + "# caf\xE9", 6, "utf-8", "UTF-8"},
      {kSmallest + "[op.demo.cuda]\nmin_arch = 'new'", 7, "not one GPU", "8.0"},
      {with("\n", "\r"), 1, "carriage return", "LF"},
      {std::string("\xFF\xFEs\0", 4), 1, "UTF-16", "UTF-8"},
      {kSmallest + "a = " + std::string(100'000, '['), 6, "more than 16 deep", "right file"},
      {kSmallest + replace_all(std::string(100'000, 'a'), "a", "a.") + "a = 1", 6, "more than 16 deep", "right file"}};
  const ProjectFolder project;
  for (const Case& item : cases) {
    INFO(item.text.substr(0, 200));
    const Problem problem = usage_problem([&] { project.parse(item.text); });
    CHECK_HAS(problem.cause, fmt::format("ops.toml:{}: ", item.line));
    CHECK_HAS(problem.cause, item.cause);
    CHECK_HAS(problem.fix, item.fix);
  }
}

TEST_CASE("too many ops are refused before any is read") {
  std::string text = "schema = 1\n";
  for (size_t i = 0; i <= kOpLimit; ++i) text += fmt::format("[op.n{}]\n", i);
  CHECK_HAS(usage_problem([&] { ProjectFolder().parse(text); }).cause, "more than 10000 ops");
}

TEST_CASE("a manifest with a slip in it is read or refused with its line, and nothing else") {
  const ProjectFolder project;
  CHECK(rc::check([&] {
    std::string text = kSmallest;
    text.replace(*rc::gen::inRange<size_t>(0, text.size()), *rc::gen::inRange(0, 4),
                 *rc::gen::resize(3, text_of("[]{}=.,\"'#\\\n a1\xE2")));
    try {
      RC_ASSERT(!project.op(text).settings.sources.empty());
    } catch (const Error& error) {
      RC_ASSERT(search("ops.toml:[1-9]: ", error.problem().cause).has_value() && !error.problem().fix.empty());
    }
  }));
}

}  // namespace opsbuild
