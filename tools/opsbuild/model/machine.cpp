#include "model/machine.hpp"

#include "support/version.hpp"

namespace opsbuild {

int Torch::standard() const {
  return older(version, "2.12") ? 17 : 20;
}

bool torch_can_use(const Gpu& gpu, const Machine& machine) {
  std::vector<int> all;
  for (const Gpu& each : machine.driver.gpus) all.push_back(each.capability);
  return is_usable_gpu(gpu.capability, all, machine.torch.archs, machine.torch.cuda);
}

std::string toolkit_install_command(const std::string& parts, const std::string& torch_cuda) {
  return "pip install 'cuda-toolkit[" + parts + "]==" + torch_cuda + ".*'";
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
