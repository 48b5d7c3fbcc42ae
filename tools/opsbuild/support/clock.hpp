// The time, behind an interface, so that code with a time limit is tested without waiting for it.
#pragma once

#include <algorithm>
#include <chrono>

namespace opsbuild {

class Clock {
 public:
  virtual ~Clock() = default;
  // From an arbitrary start. It never goes back.
  virtual double now_s() const = 0;
};

inline const Clock& real_clock() {
  static const struct : Clock {
    double now_s() const override {
      return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
    }
  } clock{};
  return clock;
}

class Deadline {
 public:
  Deadline(const Clock& clock, double from_now_s) : clock_(&clock), end_s_(clock.now_s() + from_now_s) {}

  double seconds_left() const { return end_s_ - clock_->now_s(); }
  bool has_passed() const { return seconds_left() <= 0; }
  // For one part of the work, which must leave time for the rest.
  Deadline at_most(double from_now_s) const { return {*clock_, std::min(from_now_s, seconds_left())}; }

 private:
  const Clock* clock_;
  double end_s_;
};

}  // namespace opsbuild
