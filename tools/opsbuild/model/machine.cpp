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

bool is_torchs_library(const std::string& name) {
  return has_item(Strings{"c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda", "torch_python"}, name);
}

Problem old_standard_warning(const std::string& flag, const Torch& torch) {
  return {flag + " is left out, because the headers of torch " + torch.version + " need C++" +
              std::to_string(torch.lowest_standard),
          "nothing more is needed if the build passes; the project can drop that flag", Kind::cxx_std_pinned};
}

Strings library_query(const std::string& library, const Strings& link_flags) {
  return Invocation(Dialect::cc, link_flags).only(Role::library_folder).with({"-l" + library}).words();
}

}  // namespace opsbuild
