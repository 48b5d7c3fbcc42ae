#include "build/objects.hpp"

#include <chrono>

#include "support/json.hpp"

namespace opsbuild {
namespace {

struct KeptObject {
  std::string hash;
  StepInputs inputs;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KeptObject, hash, inputs)

}  // namespace

std::optional<StepInputs> ObjectStore::take(const std::string& object, const fs::path& work) {
  const fs::path note = folder_ / (object + ".json");
  std::optional<KeptObject> kept = read_as<KeptObject>(note);
  if (!kept || !hashes_.unchanged(kept->inputs.own) || !hashes_.unchanged(kept->inputs.system)) return std::nullopt;
  const std::string bytes = try_read_file(folder_ / object).value_or("");
  if (hash_text(bytes) != kept->hash) return std::nullopt;
  write_file(work / object, bytes);
  std::error_code another_users;
  for (const fs::path& file : {note, folder_ / object}) {
    fs::last_write_time(file, fs::file_time_type::clock::now(), another_users);
  }
  return std::move(kept->inputs);
}

void ObjectStore::keep(const std::string& object, const StepInputs& inputs, const fs::path& work) {
  const std::string bytes = read_file(work / object);
  try {
    replace_file(folder_ / object, bytes);
    replace_file(folder_ / (object + ".json"), stored_text(KeptObject{hash_text(bytes), inputs}));
  } catch (const fs::filesystem_error&) {
    // With no room to keep it, the next build compiles it again.
  }
}

bool ObjectStore::has_other_surroundings(const std::string& object) {
  const KeptObject kept = read_as<KeptObject>(folder_ / (object + ".json")).value_or(KeptObject());
  const auto differs = [&](const auto& entry) {
    return !is_content_hash(entry.second) && !hashes_.holds(entry.first, entry.second);
  };
  return std::ranges::any_of(kept.inputs.own, differs) || std::ranges::any_of(kept.inputs.system, differs);
}

void ObjectStore::drop(const std::string& object) {
  std::error_code never_kept;
  fs::remove(folder_ / (object + ".json"), never_kept);
}

void ObjectStore::evict() {
  const fs::file_time_type cutoff = fs::file_time_type::clock::now() - std::chrono::hours(30 * 24);
  for (const fs::path& file : list_folder(folder_)) {
    std::error_code gone;
    const bool old = std::is_lt(fs::last_write_time(file, gone) <=> cutoff);
    if (old && search("-[0-9a-f]{20}\\.o(\\.json)?$", file.filename().string())) fs::remove(file, gone);
  }
}

}  // namespace opsbuild
