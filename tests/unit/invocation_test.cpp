#include "invocation/invocation.hpp"

#include "invocation/meaning.hpp"
#include "invocation/paths.hpp"
#include "support/json.hpp"
#include "testing.hpp"

namespace opsbuild {
namespace {

constexpr Roles kCarriers = {Role::to_compiler, Role::to_preprocessor, Role::to_assembler, Role::to_linker};

std::vector<Strings> meanings_in(const Invocation& invocation) {
  std::vector<Strings> meanings;
  for (const Option& option : invocation.options()) meanings.push_back({role_name(option.role), option.value});
  return meanings;
}

struct Typed {
  Strings words;
  std::vector<Strings> meanings;
};

// Options from the table, each in one of the ways in which its value can be written.
Typed some_options(Dialect dialect) {
  Typed typed;
  for (int count = *rc::gen::inRange(0, 8); count > 0; --count) {
    const Spelling spelling = *rc::gen::elementOf(spellings_of(dialect));
    if (kCarriers.has(spelling.role)) continue;
    const std::string value = spelling.form == ValueForm::none ? "" : "/" + *text_of("ab/.=");
    const bool is_apart = spelling.form > ValueForm::joined && *rc::gen::arbitrary<bool>();
    const std::string sign = spelling.form == ValueForm::equals_or_next ? "=" : "";
    append(typed.words, is_apart ? Strings{spelling.name, value} : Strings{join({spelling.name, sign, value}, "")});
    typed.meanings.push_back({role_name(spelling.role), value});
  }
  return typed;
}

Dialect some_driver() {
  return *rc::gen::arbitrary<bool>() ? Dialect::cc : Dialect::nvcc;
}

}  // namespace

TEST_CASE("twins: the options of a command line") {
  for (const Json& test : Json::parse(read_file(TEST_DATA "/twins/invocations.json"))) {
    INFO(test.dump());
    const Invocation invocation(test["dialect"] == "nvcc" ? Dialect::nvcc : Dialect::cc, test["words"]);
    CHECK(meanings_in(invocation) == test["options"].get<std::vector<Strings>>());
    CHECK(with_absolute_paths(invocation, "/base").words() == test.value("absolute", test["words"]).get<Strings>());
  }
}

TEST_CASE("every spelling in the table is read with its role and its value") {
  CHECK(rc::check([] {
    const Dialect dialect = some_driver();
    const Typed typed = some_options(dialect);
    RC_ASSERT(meanings_in(Invocation(dialect, typed.words)) == typed.meanings);
  }));
}

TEST_CASE("options mean the same when they are handed to another tool") {
  CHECK(rc::check([] {
    const Typed for_linker = some_options(Dialect::ld);
    Strings one_by_one;
    for (const std::string& word : for_linker.words) append(one_by_one, {"-Xlinker", word});
    RC_ASSERT(meanings_in(Invocation(some_driver(), one_by_one)) == for_linker.meanings);

    const Typed for_host = some_options(Dialect::cc);
    RC_PRE(!for_host.words.empty());
    const std::string list = join(for_host.words, *rc::gen::element(",", " "));
    RC_ASSERT(meanings_in(Invocation(Dialect::nvcc, {"--compiler-options", list})) == for_host.meanings);
  }));
}

TEST_CASE("any words come back as they were, and a removal leaves the other options") {
  CHECK(rc::check([] {
    const auto pieces = rc::gen::element<std::string>("-I", "-Wp,", "-Wl,", "-Xcompiler", "-Xlinker", "-D", "-L", "-o",
                                                      "=", ",", " ", "a", "@", "-MD", "-", "\"");
    Strings words;
    for (const Strings& parts :
         *rc::gen::container<std::vector<Strings>>(rc::gen::resize(4, rc::gen::container<Strings>(pieces))))
      words.push_back(join(parts, ""));
    const Invocation invocation(some_driver(), words);
    RC_ASSERT(invocation.words() == words);
    RC_ASSERT(Invocation::of_command(words).words() == words);
    std::vector<Strings> others = meanings_in(invocation);
    std::erase_if(others, [](const Strings& meaning) { return meaning[0] == "define"; });
    RC_ASSERT(meanings_in(invocation.without(Role::define)) == others);
  }));
}

TEST_CASE("a command has its launchers and its program") {
  const Invocation command = Invocation::of_command({"/bin/ccache", "/cuda/bin/nvcc", "-Ia,b", "a.cu"});
  CHECK(command.dialect() == Dialect::nvcc);
  CHECK(command.last(Role::program) == "/cuda/bin/nvcc");
  CHECK(command.without({Role::launcher, Role::input}).words() == Strings{"/cuda/bin/nvcc", "-Ia,b"});
  CHECK(Invocation::of_command({"g++", "-Ia,b"}).values(Role::include_folder) == Strings{"a,b"});
}

TEST_CASE("standards, instruction sets and relocatable device code are recognised") {
  const auto cc = [](const Strings& flags) { return Invocation(Dialect::cc, flags); };
  const auto nvcc = [](const Strings& flags) { return Invocation(Dialect::nvcc, flags); };
  CHECK(older_standard(cc({"-std=c++20", "--std", "gnu++1z"}), 20));
  CHECK(!older_standard(cc({"-std=c++17"}), 17));
  CHECK(!older_standard(cc({"-std=c11"}), 20));
  CHECK(with_standard(cc({"--std", "gnu++1z"}), 20).words() == Strings{"--std", "gnu++20"});
  CHECK(instruction_set_flags(nvcc({"-maxrregcount=8", "-Xcompiler", "-O3 -mavx2"})) == Strings{"-mavx2"});
  CHECK(instruction_set_flags(cc({"-mllvm", "-misched"})).empty());
  CHECK(makes_relocatable_device_code(nvcc({"-rdc", "true"})));
  CHECK(!makes_relocatable_device_code(nvcc({"-rdc=false"})));
}

TEST_CASE("files of options are opened for the tool that they are meant for") {
  const ScratchFolder folder(temporary_root());
  write_file(folder.path() / "outer", "-DA @inner @outer");
  write_file(folder.path() / "inner", "-I 'a b' -MMD");
  write_file(folder.path() / "link", "-L lib");
  const Invocation command = Invocation::of_command({"c++", "@outer", "-Wl,-O1,@link", "@absent"});
  const Expanded expanded = expand_option_files(command, folder.path());
  CHECK(expanded.invocation.words() ==
        Strings{"c++", "-DA", "-I", "a b", "-MMD", "@outer", "-Wl,-O1", "-Wl,-L", "-Wl,lib", "@absent"});
  CHECK(expanded.files.size() == 3);
  CHECK(!without_anywhere(command, Role::depfile, folder.path()).has(Role::depfile));
  CHECK(without_anywhere(command, Role::debug, folder.path()) == command);
  CHECK(expand_option_files(Invocation(Dialect::nvcc, {"-optf=link,link"}), folder.path())
            .invocation.values(Role::library_folder) == Strings{"lib", "lib"});
}

}  // namespace opsbuild
