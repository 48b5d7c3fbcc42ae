// What a dry run says of an op or an extension.
#pragma once

#include "plan/plan.hpp"
#include "support/json.hpp"

namespace opsbuild {

// Its entry in the JSON.
Json planned_entry(const OpPlan& op);
Json planned_entry(const std::string& extension, const Commands& commands);

}  // namespace opsbuild
