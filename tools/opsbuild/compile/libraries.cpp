#include "compile/libraries.hpp"

#include "compile/cache_limit.hpp"
#include "compile/memory.hpp"
#include "compile/source_repairs.hpp"
#include "compile/standard.hpp"
#include "experiment/failed_step.hpp"
#include "machine/compiler.hpp"

namespace opsbuild {
namespace {

bool is_made(const std::string& output, const Workplace& place) {
  return output.empty() || (place.made.contains(output) && place.made.at(output).ok);
}

bool has_its_objects(const Commands& commands, const Workplace& place) {
  return std::ranges::all_of(commands.compiles, [&](const Compile& each) { return is_made(each.object, place); });
}

void add_links(const Order& order, const Workplace& place, std::vector<Step>& steps) {
  const Commands& commands = *order.commands;
  Strings inputs;
  for (const Compile& compile : commands.compiles) inputs.push_back(compile.object);
  const auto add = [&](const std::string& output, const Strings& argv, const std::string& subject) {
    if (argv.empty()) return;
    if (!place.made.contains(output) && std::ranges::count(steps, output, &Step::output) == 0)
      steps.push_back({output, inputs, compiler_command(argv, place.options.work), subject, StepKind::link});
    inputs.push_back(output);
  };
  add(commands.device_object, commands.device_link, "the GPU code of " + order.name);
  if (!place.made.contains(commands.device_object) || is_made(commands.device_object, place))
    add(commands.library, commands.link, order.name);
}

void compile_and_link(const std::vector<Order>& orders, Workplace& place) {
  std::map<Reuse, std::vector<const Compile*>> compiles;
  std::vector<Step> steps;
  for (const Order& order : orders) {
    for (const Compile& compile : order.commands->compiles) compiles[order.reuse].push_back(&compile);
    for (const std::string& output : {order.commands->device_object, order.commands->library}) place.made.erase(output);
    add_links(order, place, steps);
  }
  place.progress.later += steps.size();
  if (compiles.size() > 1 || orders.size() == 1) steps.clear();
  for (const auto& [reuse, batch] : compiles) make_objects(batch, reuse, place, steps);
  if (!place.options.repairs.empty()) repair_sources(orders, place);

  steps.clear();
  for (const Order& order : orders) {
    if (has_its_objects(*order.commands, place)) add_links(order, place, steps);
  }
  place.progress.later = 0;
  const Resources& resources = place.machine.resources;
  const int asked = place.options.jobs > 0 ? place.options.jobs : place.options.job_limit;
  const int jobs = most_jobs(resources, 0);
  place.run(steps, asked > 0 ? std::min(asked, jobs) : jobs);
}

// A launcher may have delivered half an object, which shows only in the link.
void repeat_without_launcher(const std::vector<Order>& orders, Workplace& place) {
  std::vector<Order> suspects;
  std::string output;
  for (const Order& order : orders) {
    const Commands& commands = *order.commands;
    if (!has_its_objects(commands, place) ||
        std::ranges::none_of(commands.compiles, [](const Compile& c) { return !c.launcher.empty(); }))
      continue;
    const std::string& failed = is_made(commands.device_object, place) ? commands.library : commands.device_object;
    if (is_made(failed, place) || !place.made.contains(failed)) continue;
    output = place.made.at(failed).output;
    suspects.push_back({&commands, order.name, order.project, Reuse::not_even_tools});
  }
  if (suspects.empty()) return;
  compile_and_link(suspects, place);
  if (is_made(suspects.back().commands->device_object, place) && is_made(suspects.back().commands->library, place))
    warn_of_launcher(output);
}

// Follows an order's steps, and sums them up.
class Summary {
 public:
  Summary(const Order& order, const Workplace& place) : order_(order), place_(place) {}

  Fulfilment write() {
    const Commands& commands = *order_.commands;
    for (Compile compile : commands.compiles) {
      const auto made = place_.made.find(compile.object);
      const StandardRepairs repairs = made == place_.made.end() ? StandardRepairs() : made->second.repairs;
      if (repairs.is_raised) append_new(result_.warnings, raised_standard_warning(compile, place_.machine.torch));
      if (repairs.hides_lerp && made->second.ok) append_new(result_.warnings, hidden_lerp_warning());
      repair_standard(compile, repairs, place_.machine.torch);
      if (made != place_.made.end() && made->second.was_run) ++result_.compiled;
      compiles_.push_back(compile.argv);
      follow(Stage::compile, compile.object, compile.argv);
    }
    if (has_its_objects(commands, place_)) follow(Stage::device_link, commands.device_object, commands.device_link);
    const bool can_link = has_its_objects(commands, place_) && is_made(commands.device_object, place_);
    if (can_link) follow(Stage::link, commands.library, commands.link);
    if (result_.failed_work) {
      result_.failure = untried_problem(*result_.failed_work);
    } else if (!can_link || !is_made(commands.library, place_)) {
      result_.failure = place_.why_unfinished();
    }
    return result_;
  }

 private:
  void follow(Stage stage, const std::string& output, const Strings& argv) {
    if (!place_.made.contains(output)) return;
    const Made& made = place_.made.at(output);
    result_.log += made.transcript;
    if (made.ok) return;
    FailedWork work = describe_step(
        {stage, argv, made.output, place_.options.work, order_.project, made.jobs, compiles_}, place_.machine);
    work.links = place_.links;
    work.seconds = made.seconds;
    if (made.is_from_edited_copy) work.guess.trust = Trust::all;  // experiments would meet the earlier error again
    if (!result_.failed_work) {
      result_.failed_work = std::move(work);
      return;
    }
    // The first error of each further file is told too, unless it is the same one in a shared header.
    constexpr size_t kShownFiles = 10;
    std::string& error = result_.failed_work->error;
    if (has_text(error, first_line(work.error))) return;
    if (++further_errors_ < kShownFiles) error += "\n  " + work.error;
    if (further_errors_ == kShownFiles) error += "\n  (more files have failed; the log has them)";
  }

  const Order& order_;
  const Workplace& place_;
  Fulfilment result_;
  std::vector<Strings> compiles_;
  size_t further_errors_ = 0;
};

}  // namespace

std::vector<Fulfilment> carry_out(const std::vector<Order>& orders, Workplace& place) {
  compile_and_link(orders, place);
  repeat_without_launcher(orders, place);
  if (place.options.turns.empty()) trim_cache(place.options.build_dir, cache_limit_bytes());
  std::vector<Fulfilment> results;
  results.reserve(orders.size());
  for (const Order& order : orders) results.push_back(Summary(order, place).write());
  return results;
}

}  // namespace opsbuild
