#include "sources/history.hpp"

#include "sources/calls/history.hpp"
#include "sources/deepspeed/history.hpp"
#include "sources/kernels/source.hpp"
#include "sources/manifest/history.hpp"

namespace opsbuild {

Histories::Histories(const Prefix& prefix, const Platform& platform)
    : manifests_(std::make_unique<ManifestHistory>(platform.python.search_path)),
      calls_(std::make_unique<CallHistory>()),
      kernels_(std::make_unique<KernelHistory>(platform.torch)),
      deepspeed_(std::make_unique<DeepSpeedHistory>(prefix, platform.deepspeed)) {}

History& Histories::of(const std::string& op, const Record& newest) const {
  if (newest.is_live_call()) return *calls_;
  if (op.starts_with(kKernelOps)) return *kernels_;
  return op.starts_with(kDeepSpeedOps) ? *deepspeed_ : *manifests_;
}

}  // namespace opsbuild
