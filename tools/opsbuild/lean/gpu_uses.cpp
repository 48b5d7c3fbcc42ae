#include "lean/gpu_uses.hpp"

#include <set>

namespace opsbuild {
namespace {

class GpuUses {
 public:
  explicit GpuUses(const ReadFile& file)
      : file_(file), code_(file.code), all_(file.declarations.list), marks_(all_.size()) {
    // The preprocessor has made `__attribute__((global))` of `__global__`.
    for (size_t index = 0; index < all_.size(); ++index) {
      file.declarations.for_each_own_token(index, [&](size_t at) {
        if (code_[at] != "__attribute__") return;
        marks_[index].global |= code_[at + 3] == "global";
        marks_[index].device |= code_[at + 3] == "device";
        marks_[index].other_memory |= is_one_of(code_[at + 3], {"constant", "managed"});
      });
    }
  }

  std::vector<bool> find_host_only() const {
    std::vector<bool> is_host_only(all_.size());
    size_t first = 0;
    while (first < all_.size() && !is_kernel(first) &&
           !(is_gpu_variable(first) && code_[all_[first].begin].is_in_library))
      ++first;
    while (first < all_.size() && all_[first].is_member()) first = all_[first].owner;
    if (first < all_.size() && may_be_reached_from_before(first)) return is_host_only;

    // A definition need not repeat the `__device__` of its declaration.
    std::set<std::pair<size_t, std::string_view>> declared_for_gpu;
    for (size_t index = 0; index < all_.size(); ++index) {
      if (all_[index].body == 0 && marks_[index].device)
        declared_for_gpu.emplace(all_[index].space, all_[index].name.last);
    }
    for (size_t index = 0; index < first; ++index) {
      const Declaration& each = all_[index];
      is_host_only[index] = each.body != 0 && !marks_[index].device &&
                            (each.is_member() || !declared_for_gpu.contains({each.space, each.name.last}));
    }
    return is_host_only;
  }

  std::vector<size_t> find_makers() const {
    std::vector<size_t> makers;
    WordSet leading;
    for (size_t index = 0; index < all_.size(); ++index) {
      const Declaration& each = all_[index];
      if (!code_[each.begin].is_in_library || file_.declarations.spaces[each.space].is_standard) continue;
      const bool is_variable = is_gpu_variable(index);
      if (!is_variable && !is_kernel(index) && !launches_or_names(each, leading)) continue;
      const bool is_maker = (is_variable || each.body != 0) && !file_.is_in_template(each);
      if (is_maker) makers.push_back(index);
      if (is_maker && !is_variable) continue;
      leading.insert(each.name.last);
      // Code that calls a constructor or an operator names only its class.
      if (each.is_member()) leading.insert(all_[each.owner].name.last);
    }
    return makers;
  }

 private:
  struct Marks {
    bool global = false;
    bool device = false;
    bool other_memory = false;
  };

  bool launches_or_names(const Declaration& function, const WordSet& names) const {
    for (size_t at = function.parameters; function.body != 0 && at < function.end; ++at) {
      if ((code_[at] == "<<" && code_[at + 1] == "<") || names.contains(code_[at].text)) return true;
    }
    return false;
  }

  bool is_kernel(size_t index) const { return marks_[index].global; }

  bool is_gpu_variable(size_t index) const {
    return all_[index].form != Form::function && (marks_[index].device || marks_[index].other_memory);
  }

  // Earlier code can come to a later template or inline function only by its name: through a declaration ahead of its
  // definition, a specialisation, or a function that is found by its arguments. This follows the names that lead to a
  // kernel or a variable, from the declaration `first` on.
  bool may_be_reached_from_before(size_t first) const {
    WordSet earlier;
    for (size_t at = 0; at < all_[first].begin; ++at) {
      if (code_[at].is_word()) earlier.insert(code_[at].text);
    }
    WordSet leading;
    std::vector<bool> leads(all_.size());
    for (bool has_grown = true; has_grown;) {
      has_grown = false;
      for (size_t index = first; index < all_.size(); index = all_[index].members_end) {
        if (leads[index] || !(holds_kernel_or_variable(index) || passes_on(all_[index], leading))) continue;
        const QualifiedName& name = all_[index].name;
        Words names = name.qualifiers;
        names.push_back(name.last);
        if (name.last.empty() ||
            std::ranges::any_of(names, [&](std::string_view each) { return earlier.contains(each); }))
          return true;
        leading.insert(names.begin(), names.end());
        leads[index] = has_grown = true;
      }
    }
    return false;
  }

  bool holds_kernel_or_variable(size_t index) const {
    for (size_t part = index; part < all_[index].members_end; ++part) {
      if (is_kernel(part) || is_gpu_variable(part)) return true;
    }
    return false;
  }

  // The body of a function that must stay and is no template is compiled whoever calls it.
  bool passes_on(const Declaration& each, const WordSet& leading) const {
    const size_t end = each.body != 0 ? each.body : each.end;
    bool is_lazy = !each.must_stay;
    for (size_t at = each.begin; at < (is_lazy ? each.end : end); ++at) {
      is_lazy |= is_one_of(code_[at], {"template", "auto"});
      if (code_[at].is_word() && leading.contains(code_[at].text)) return true;
    }
    return false;
  }

  const ReadFile& file_;
  const Syntax& code_;
  const std::vector<Declaration>& all_;
  std::vector<Marks> marks_;
};

}  // namespace

std::vector<bool> find_host_only(const ReadFile& file) {
  return GpuUses(file).find_host_only();
}

std::vector<size_t> find_makers_of_gpu_code(const ReadFile& file) {
  return GpuUses(file).find_makers();
}

}  // namespace opsbuild
