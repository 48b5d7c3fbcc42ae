#include "build/clashes.hpp"

#include <fmt/format.h>

#include <set>

#include "prefix/fit.hpp"
#include "prefix/variants.hpp"
#include "support/dependencies.hpp"

namespace opsbuild {
namespace {

struct Member {
  Record record;
  LoadTest test;
  bool is_fresh = false;
};

// The prefix's ops first, so that a clash shows while a fresh one is loaded.
std::vector<Member> gather_members(const std::vector<Record>& fresh, const AcceptanceContext& context) {
  const Prefix& prefix = context.prefix;
  std::vector<Member> members;
  std::set<std::string> replaced;
  for (const Record& record : fresh) replaced.insert(record.name);
  Host host = context.host;
  host.gpus.clear();
  for (const std::string& op : prefix.ops()) {
    const std::vector<Record> records = replaced.contains(op) ? std::vector<Record>() : prefix.read_records(op).records;
    const std::optional<Record> chosen =
        records.empty() ? std::nullopt : choose_record(with_outdated_marked(records, prefix), host, "").record;
    if (chosen && prefix.damage(*chosen).empty())
      members.push_back({*chosen, load_test_of(*chosen, {prefix}, context.host)});
  }
  for (const Record& record : fresh)
    members.push_back(
        {.record = record, .test = load_test_of(record, {context.staged, prefix}, context.host), .is_fresh = true});
  for (Member& member : members) prepare_process(member.test, context.machine, context.build_dir);
  return members;
}

// Something that a process can have only one of. Two claims to the same `what` clash if they differ in `by`.
struct Claim {
  std::string what;
  std::string by;
  std::string fix;
  Kind kind = Kind::double_registration;
};

std::vector<Claim> claims_of(const Member& member, const Machine& machine) {
  const Record& record = member.record;
  std::vector<Claim> claims;
  for (const std::string& name : record.operators) {
    if (has_item(record.inherited, name)) continue;
    claims.push_back({"register the operator " + name, record.name, "rename one of the two, unless no job loads both"});
  }
  for (const std::string& name : record.namespaces) {
    claims.push_back({fmt::format("define the namespace `{}`", name), record.name,
                      "use TORCH_LIBRARY_FRAGMENT, unless no job loads both"});
  }
  for (const Dependency& found :
       added_dependencies(member.test.library, machine.runtimes.libraries, machine.torch.nvidia_dirs, Symbols::skip)) {
    claims.push_back({fmt::format("need a {} of their own", found.name),
                      found.elf.build_id.empty() ? resolved(found.file).string() : found.elf.build_id,
                      "link both with the same file, or give the two libraries different SONAMEs", Kind::other});
  }
  return claims;
}

// Takes out each member that clashes with an earlier one.
void compare_records(std::vector<Member>& members, const Machine& machine, std::vector<Problem>& clashes) {
  std::map<std::string, std::pair<std::string, const Member*>> holders;
  std::set<std::string> jit_names;
  std::vector<Member> compatible;
  for (const Member& member : members) {
    // A program that compiles one name in several ways uses one of them in a run.
    const std::string jit_name = member.record.fingerprint ? member.record.fingerprint->name : "";
    if (!jit_name.empty() && !jit_names.insert(jit_name).second) continue;
    bool clashed = false;
    for (const Claim& claim : claims_of(member, machine)) {
      const auto& [by, holder] = holders.try_emplace(claim.what, claim.by, &member).first->second;
      if (by == claim.by || std::exchange(clashed, true) || !member.is_fresh) continue;
      clashes.push_back({fmt::format("`{}` and `{}` cannot be used in one process: both {}", holder->record.name,
                                     member.record.name, claim.what),
                         claim.fix, claim.kind});
    }
    if (!clashed) compatible.push_back(member);
  }
  members = std::move(compatible);
}

void load_together(const std::vector<Member>& members, TestRunner& runner, std::vector<Problem>& clashes) {
  std::vector<LoadTest> tests;
  tests.reserve(members.size());
  for (const Member& member : members) tests.push_back(member.test);
  const TestResult result = runner.load_together(tests, std::ranges::count(members, false, &Member::is_fresh));
  if (!result.changes.empty()) {
    clashes.push_back(
        {fmt::format("an op that was just built takes over {}{}, which torch or another op defines",
                     result.changes.front(),
                     result.changes.size() > 1 ? fmt::format(" and {} more", result.changes.size() - 1) : ""),
         "unless that is meant, register the kernel under an operator of its own"});
  }
  // The child prints this line before each library, and what follows is the loader's or torch's complaint.
  const Strings parts = split(replace_all(result.output, "opsbuild: loading ", "\x01"), "\x01");
  for (const std::string& part : parts) {
    const size_t index = std::strtoul(part.c_str(), nullptr, 10);
    if (std::isdigit(static_cast<unsigned char>(part[0])) == 0 || index >= members.size() || !members[index].is_fresh)
      continue;
    const Member& member = members[index];
    const std::string name = member.record.name;
    if (has_text(part, "opsbuild: refused") || (!result.ok && &part == &parts.back())) {
      const TestResult own{.output = replace_all(part.substr(part.find('\n') + 1), "opsbuild: refused", "")};
      clashes.push_back(runner.explain(member.test, own, Origin())
                            .after(fmt::format("`{}` loads alone, but not after the other ops: ", name)));
    }
  }
}

std::optional<Problem> ambiguous_operator(const Record& record) {
  std::map<std::string, std::string> by_name;
  for (const std::string& qualified : record.operators) {
    const auto [first, is_new] = by_name.emplace(qualified.substr(qualified.rfind(':') + 1), qualified);
    if (is_new || !record.module.empty() || record.fingerprint) continue;
    return Problem{fmt::format("`{}` has both {} and {}, so opsbuild.load(\"{}\").{} will raise", record.name,
                               first->second, qualified, record.name, first->first),
                   "call them through torch.ops, or rename one"};
  }
  return std::nullopt;
}

}  // namespace

std::vector<Problem> find_clashes(const std::vector<Record>& fresh, const AcceptanceContext& context,
                                  TestRunner& runner) {
  std::vector<Problem> clashes;
  // A program that makes calls loads them at once, and each call would otherwise load all the earlier ones again.
  if (std::ranges::all_of(fresh, &Record::is_live_call)) return clashes;
  for (const Record& record : fresh) {
    if (const std::optional<Problem> problem = ambiguous_operator(record)) clashes.push_back(*problem);
  }
  std::vector<Member> members = gather_members(fresh, context);
  compare_records(members, context.machine, clashes);
  if (!context.machine.python.executable.empty()) load_together(members, runner, clashes);
  return clashes;
}

}  // namespace opsbuild
