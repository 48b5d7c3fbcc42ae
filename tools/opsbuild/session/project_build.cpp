#include "session/project_build.hpp"

#include "compile/standard.hpp"
#include "plan/listing.hpp"
#include "session/events.hpp"

namespace opsbuild {
namespace {

CompileOptions options_of_session(const Session& session, const fs::path& work, Author author,
                                  const CountHandler& on_count) {
  const SessionSetup& setup = session.setup();
  return {
      .build_dir = setup.build.build_dir,
      .work = work,
      .jobs = setup.build.jobs,
      .job_limit = std::atoi(variable("MAX_JOBS").c_str()),
      .verbose = setup.build.verbose,
      .headers = setup.build.headers,
      .start = std::chrono::system_clock::now(),
      .on_count = on_count ? on_count : setup.build.on_count,
      .turns = author == Author::build_tool ? session.folder() / kTurnsFolder : "",
      .repairs = setup.repairs_sources && author != Author::run_time_compiler ? session.folder() / kRepairsFolder : ""};
}

}  // namespace

ProjectBuild::ProjectBuild(const protocol::CompileExtensions& request, const Machine& machine, const Targets& targets,
                           const fs::path& cuda_home, Worker& worker, Author author, const CountHandler& on_count)
    : request_(request),
      worker_(worker),
      reader_(request, machine, targets, cuda_home, worker.session.setup(), author),
      work_(folder_for_nvcc(worker.session.setup().build.build_dir)),
      place_(machine, options_of_session(worker.session, work_.path(), author, on_count), reader_.links, hashes_) {
  if (machine.ninja.problem) throw Error(*machine.ninja.problem);
  if (author == Author::build_tool) place_.observer.share_answers_in(worker.session.folder() / "answers");
  if (author != Author::build_tool) ScratchFolder::remove_abandoned(work().parent_path());
  for (const protocol::Extension& extension : request.extensions)
    commands.push_back(reader_.read(extension, outputs.emplace_back()));
  warnings = reader_.warnings;
  if (std::ranges::any_of(commands, &Commands::has_gpu_code)) append(warnings, targets.gpus.warnings);
}

void ProjectBuild::note_plan() {
  for (size_t i = 0; i < commands.size(); ++i) {
    append(warnings, raise_doubtful_standards(commands[i].compiles, place_.machine, work()));
    worker_.note(
        {protocol::Happening::planned, "", stored_text(planned_entry(request_.extensions[i].name, commands[i]))});
  }
  note_repairs();
}

std::vector<Fulfilment> ProjectBuild::compile(const std::vector<Project>& projects) {
  reader_.links.create_in(work());
  const Reuse reuse = worker_.session.setup().build.is_forced ? Reuse::none : Reuse::kept_objects;
  std::vector<Order> orders;
  for (size_t i = 0; i < commands.size(); ++i)
    orders.push_back({&commands[i], request_.extensions[i].name, projects.at(i), reuse});
  std::vector<Fulfilment> results = carry_out(orders, place_);
  for (const Fulfilment& result : results) {
    for (const Problem& warning : result.warnings) append_new(warnings, warning);
  }
  return results;
}

void ProjectBuild::note_repairs() const {
  for (const Problem& warning : warnings) note_warning(worker_.session.folder(), warning);
  for (const std::string& note : reader_.notes) worker_.note({protocol::Happening::repaired, "", note});
  for (const std::string& note : place_.notes) worker_.note({protocol::Happening::repaired, "", note});
}

}  // namespace opsbuild
