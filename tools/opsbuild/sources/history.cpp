#include "sources/history.hpp"

#include "sources/deepspeed/history.hpp"
#include "sources/manifest/history.hpp"

namespace opsbuild {

Histories::Histories(const Prefix& prefix, const Platform& platform)
    : manifests_(std::make_unique<ManifestHistory>()),
      deepspeed_(std::make_unique<DeepSpeedHistory>(prefix, platform.deepspeed)) {}

History& Histories::of(const std::string& op) const {
  return op.starts_with(kDeepSpeedOps) ? *deepspeed_ : *manifests_;
}

}  // namespace opsbuild
