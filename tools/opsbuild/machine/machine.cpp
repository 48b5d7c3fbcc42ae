#include "machine/machine.hpp"

#include "support/version.hpp"

namespace opsbuild {

int Torch::standard() const {
  return older(version, "2.12") ? 17 : 20;
}

Strings library_query(const std::string& library, const Strings& link_flags) {
  Strings query;
  for (size_t i = 0; i < link_flags.size(); ++i) {
    const std::string& flag = link_flags[i];
    if (flag.starts_with("-L") || flag.starts_with("-Wl,-L") || (i > 0 && link_flags[i - 1] == "-L")) {
      query.push_back(flag);
    }
  }
  query.push_back("-l" + library);
  return query;
}

}  // namespace opsbuild
