// Stand-ins for time and for other programs.
#pragma once

#include "support/clock.hpp"
#include "support/runner.hpp"

namespace opsbuild {

// It moves only when a test, or a FakeRunner, says that time has passed.
class FakeClock : public Clock {
 public:
  double now_s() const override { return now_s_; }
  void advance(double seconds) { now_s_ += seconds; }

 private:
  double now_s_ = 0;
};

// What a program does. One that succeeds writes the file after its -o.
struct Reply {
  std::string output = {};
  int exit_status = 0;
  double seconds = 0;
};

// Starts no process. It logs each command, and asks the test for the reply.
class FakeRunner : public Runner {
 public:
  FakeRunner(FakeClock& clock, std::function<Reply(const Command&)> reply_to)
      : clock_(clock), reply_to_(std::move(reply_to)) {}

  Outcome run(const Command& command) override {
    commands.push_back(command);
    const Reply reply = reply_to_(command);
    Outcome outcome;
    if (command.timeout_s > 0 && reply.seconds > command.timeout_s) {
      clock_.advance(command.timeout_s);
      outcome.timed_out_after_s = command.timeout_s;
      return outcome;
    }
    clock_.advance(reply.seconds);
    outcome.output = reply.output;
    outcome.exit_status = reply.exit_status;
    const auto option = std::ranges::find(command.argv, "-o");
    if (outcome.ok() && option != command.argv.end()) write_file(command.folder / *(option + 1), "");
    return outcome;
  }

  std::vector<Command> commands;

 private:
  FakeClock& clock_;
  std::function<Reply(const Command&)> reply_to_;
};

}  // namespace opsbuild
