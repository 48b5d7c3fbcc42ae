#include "compile/turns.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <sstream>

#include "support/signals.hpp"

namespace opsbuild {

CompilerTurn::CompilerTurn(Room room, Need need) : room_(std::move(room)), need_(std::move(need)) {
  fs::create_directories(fs::path(room_.folder) / "running");
  const FileLock queue(fs::path(room_.folder) / "queue");
  for (useconds_t pause_us = 1000;; pause_us = std::min<useconds_t>(pause_us + 200, 20'000)) {
    const std::vector<Holder> holders = others();
    const uint64_t expected = expected_bytes(holders);
    uint64_t claimed = expected;
    for (const Holder& holder : holders) claimed += holder.claimed_bytes;
    if (holders.empty() || (std::ssize(holders) < room_.jobs && claimed <= room_.memory_bytes)) {
      name_ = fmt::format("{:020}-{}", std::chrono::steady_clock::now().time_since_epoch().count(), getpid());
      write(expected, 0);
      return;
    }
    throw_if_interrupted();
    usleep(pause_us);
  }
}

CompilerTurn::~CompilerTurn() {
  std::error_code gone;
  fs::remove(fs::path(room_.folder) / "running" / name_, gone);
}

std::vector<CompilerTurn::Holder> CompilerTurn::others() const {
  std::vector<Holder> holders;
  for (const fs::path& file : list_folder(fs::path(room_.folder) / "running")) {
    Holder holder{file.filename()};
    if (holder.name == name_ || parent_of(std::atoi(holder.name.substr(holder.name.find('-') + 1).c_str())) == 0)
      continue;
    std::istringstream fields(try_read_file(file).value_or(""));
    if (fields >> holder.claimed_bytes >> holder.used_bytes >> holder.peak_bytes_each >> holder.kind)
      holders.push_back(holder);
  }
  return holders;
}

uint64_t CompilerTurn::expected_bytes(const std::vector<Holder>& holders) const {
  uint64_t each = need_.bytes;
  if (!need_.kind.empty()) {
    if (const auto last = try_read_file(fs::path(room_.folder) / need_.kind))
      each = std::strtoull(last->c_str(), nullptr, 10);
    for (const Holder& holder : holders) each = std::max(each, holder.kind == need_.kind ? holder.peak_bytes_each : 0);
  }
  return std::max(each * need_.compilers, peak_bytes_);
}

void CompilerTurn::write(uint64_t claimed_bytes, uint64_t used_bytes) const {
  const fs::path folder = room_.folder;
  write_file(folder / name_, fmt::format("{} {} {} {}", claimed_bytes, used_bytes, peak_bytes_ / need_.compilers,
                                         need_.kind.empty() ? "known" : need_.kind));
  fs::rename(folder / name_, folder / "running" / name_);
}

CompilerTurn::Crowding CompilerTurn::report(uint64_t used_bytes) {
  peak_bytes_ = std::max(peak_bytes_, used_bytes);
  const std::vector<Holder> holders = others();
  write(expected_bytes(holders), used_bytes);
  bool is_first = true;
  for (const Holder& holder : holders) {
    if (holder.name > name_) break;
    is_first = false;
    used_bytes += holder.used_bytes;
  }
  if (used_bytes <= room_.memory_bytes) return Crowding::none;
  return is_first ? Crowding::by_itself : Crowding::with_earlier_steps;
}

void CompilerTurn::finish(uint64_t peak_bytes) const {
  if (!need_.kind.empty())
    replace_file(fs::path(room_.folder) / need_.kind, std::to_string(peak_bytes / need_.compilers));
}

}  // namespace opsbuild
