#include "model/arch.hpp"

#include <fmt/format.h>

#include "testing.hpp"

namespace opsbuild {

TEST_CASE("arch-spelling: every form that people use") {
  const std::map<std::string, std::string> cases = {{"8.0", "8.0"},
                                                    {"80", "8.0"},
                                                    {"SM_120", "12.0"},
                                                    {"compute_86", "8.6+PTX"},
                                                    {"9.0A", "9.0a"},
                                                    {"sm_100f+ptx", "10.0f+PTX"},
                                                    {"10.0 9.0,8.0;", "8.0 9.0 10.0"},
                                                    {"8.0 +PTX", "8.0+PTX"},
                                                    {"8.0;8.0+PTX;80", "8.0+PTX"},
                                                    {"['7.5', \"8.0\"]\r\n", "7.5 8.0"},
                                                    {"ampere;Hopper", "8.0 8.6+PTX 9.0+PTX"},
                                                    {"Ampere+Tegra+PTX", "8.7+PTX"}};
  for (const auto& item : cases) CHECK(join(arch_texts(parse_arch_list(item.first, "")), " ") == item.second);
  for (const std::string bad : {"8", "12", "8.", "8.00", "8,0", "9.0f", "8.0a", "sm_", "A100", "+PTX", "-80", "1234"}) {
    CHECK_HAS(usage_problem([&] { parse_arch_list(bad, "--arch"); }).cause, "` in --arch is not a GPU architecture");
  }
  CHECK_HAS(usage_problem([] { parse_arch_list(";", "--arch"); }).cause, "lists no GPU");
}

TEST_CASE("a list means the same in any order, spelling and separator") {
  CHECK(rc::check([] {
    Archs archs;
    std::string typed;
    for (int count = *rc::gen::inRange(1, 8); count > 0; --count) {
      const int number = *rc::gen::inRange(30, 300);
      const Arch arch{number, number < 100 ? "" : *rc::gen::element<std::string>("", "a", "f"),
                      *rc::gen::arbitrary<bool>()};
      archs.push_back(arch);
      typed += *rc::gen::element(arch.capability(), std::to_string(number), fmt::format("sm_{}", number)) +
               arch.suffix + (arch.ptx ? *rc::gen::element("+PTX", "+ptx") : "") +
               *rc::gen::nonEmpty(text_of(" ,;\t\n"));
    }
    std::reverse(archs.begin(), archs.end());
    const Archs parsed = parse_arch_list(typed, "");
    RC_ASSERT(arch_texts(parsed) == arch_texts(normalized(archs)));
    RC_ASSERT(arch_texts(parse_arch_list(join(arch_texts(parsed), ";"), "")) == arch_texts(parsed));
  }));
}

TEST_CASE("any text is a list that can be written again, or a usage error") {
  CHECK(rc::check([] {
    try {
      const Archs archs = parse_arch_list(*rc::gen::resize(7, text_of("0189..;af+")), "");
      for (const Arch& arch : archs) RC_ASSERT(parse_arch(arch.text()).value().text() == arch.text());
    } catch (const Error& error) {
      RC_ASSERT(static_cast<int>(error.exit()) == 2);
    }
  }));
}

TEST_CASE("the PTX beside suffixed code is plain") {
  CHECK(gencode_flags(parse_arch_list("9.0a+PTX", "")) ==
        Strings{"-gencode=arch=compute_90a,code=sm_90a", "-gencode=arch=compute_90,code=compute_90"});
}

}  // namespace opsbuild
