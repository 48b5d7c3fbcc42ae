#include "sources/history.hpp"

#include "sources/deepspeed/history.hpp"
#include "sources/kernels/source.hpp"
#include "sources/manifest/history.hpp"

namespace opsbuild {

Histories::Histories(const Prefix& prefix, const Platform& platform)
    : manifests_(std::make_unique<ManifestHistory>(platform.python.search_path)),
      kernels_(std::make_unique<KernelHistory>(platform.torch)),
      deepspeed_(std::make_unique<DeepSpeedHistory>(prefix, platform.deepspeed)) {}

History& Histories::of(const std::string& op) const {
  if (op.starts_with(kKernelOps)) return *kernels_;
  return op.starts_with(kDeepSpeedOps) ? *deepspeed_ : *manifests_;
}

}  // namespace opsbuild
