#include "model/served_gpus.hpp"

#include "model/gpu_code.hpp"

namespace opsbuild {
namespace {

// How a GPU gets its code, from the worst to the best.
enum class Service { none, from_ptx, machine_code };

// False for a number or a suffix that no nvcc has.
bool is_real(const Arch& arch) {
  return parse_arch(arch.text()).has_value();
}

class ServiceJudge {
 public:
  ServiceJudge(const GpuFiles& files, std::string_view torch_cuda) : torch_cuda_(torch_cuda) {
    for (GpuFile file : files) {
      std::erase_if(file.code.images, [&](const GpuImage& image) {
        // Only a device link can use such an image. Elsewhere it is data, which the library may pass to nvJitLink.
        const bool is_data = image.form == CodeForm::link_time && file.code.role != FatbinRole::relocatable;
        return is_data || !is_real({image.number, image.suffix});
      });
      const auto is_same = [&](const GpuFile& other) { return other.code == file.code && other.intent == file.intent; };
      const bool matters = !file.code.images.empty() && file.code.role != FatbinRole::unused;
      if (matters && std::ranges::none_of(files_, is_same)) files_.push_back(std::move(file));
    }
  }

  const GpuFiles& files() const { return files_; }

  Service service_of(int gpu) const {
    std::vector<Service> needed;
    for (const GpuFile& file : files_) {
      // What a device link has made is judged through its inputs, where the library still has those.
      if ((file.code.role == FatbinRole::linked && has(FatbinRole::relocatable)) || !may_be_called(file, gpu)) continue;
      const Service own = file.intent.is_only_for_link ? Service::none : of_code(file, gpu);
      const bool is_linked = file.code.role == FatbinRole::relocatable && has(FatbinRole::linked);
      needed.push_back(is_linked && own != Service::none ? of_device_link(gpu) : own);
    }
    return needed.empty() ? Service::none : std::ranges::min(needed);
  }

 private:
  bool has(FatbinRole role) const {
    return std::ranges::any_of(files_, [&](const GpuFile& file) { return file.code.role == role; });
  }

  Service of_image(const GpuImage& image, int gpu) const {
    const bool is_portable = image.form != CodeForm::machine && image.suffix.empty();
    if (is_portable ? gpu < image.number : !Arch{image.number, image.suffix}.cubin_runs_on(gpu, torch_cuda_))
      return Service::none;
    return image.form == CodeForm::machine ? Service::machine_code : Service::from_ptx;
  }

  Service of_code(const GpuFile& file, int gpu) const {
    Service best = Service::none;
    for (const GpuImage& image : file.code.images) best = std::max(best, of_image(image, gpu));
    return best;
  }

  // Where the link made nothing for the GPU, the driver links again. It then needs code of every file, and cannot use
  // link-time code.
  Service of_device_link(int gpu) const {
    Service linked = Service::machine_code;
    Service again = Service::from_ptx;
    for (const GpuFile& file : files_) {
      const auto driver_takes = [&](const GpuImage& image) {
        return image.form != CodeForm::link_time && of_image(image, gpu) != Service::none;
      };
      if (file.code.role == FatbinRole::linked) linked = std::min(linked, of_code(file, gpu));
      if (file.code.role == FatbinRole::relocatable && std::ranges::none_of(file.code.images, driver_takes))
        again = Service::none;
    }
    return std::max(linked, again);
  }

  bool is_written_for(const GpuFile& file, int gpu) const {
    const auto runs = [&](const Arch& arch) { return arch.cubin_runs_on(gpu, torch_cuda_) || arch.ptx_runs_on(gpu); };
    return of_code(file, gpu) != Service::none || std::ranges::any_of(file.intent.archs, runs);
  }

  bool have_a_gpu_in_common(const GpuFile& first, const GpuFile& second) const {
    for (const GpuImage& one : first.code.images) {
      for (const GpuImage& other : second.code.images) {
        if (Arch{one.number, one.suffix}.cubin_runs_on(other.number, torch_cuda_) ||
            Arch{other.number, other.suffix}.cubin_runs_on(one.number, torch_cuda_)) {
          return true;
        }
      }
    }
    return false;
  }

  bool may_be_called(const GpuFile& file, int gpu) const {
    if (file.intent.scope == GpuScope::every_gpu || is_written_for(file, gpu)) return true;
    if (file.intent.scope == GpuScope::listed) return false;
    const auto has_suffix = [](const GpuImage& image) { return !image.suffix.empty(); };
    const auto is_general = [&](const GpuImage& image) { return image.form != CodeForm::ptx && !has_suffix(image); };
    const bool is_special =
        std::ranges::any_of(file.code.images, has_suffix) && std::ranges::none_of(file.code.images, is_general);
    return std::ranges::none_of(files_, [&](const GpuFile& other) {
      return other.intent.scope == GpuScope::unstated && other.code.role != FatbinRole::linked &&
             is_written_for(other, gpu) && (is_special || !have_a_gpu_in_common(file, other));
    });
  }

  std::string_view torch_cuda_;
  GpuFiles files_;
};

// Collects the architectures of a result. It tries each on every capability that there could be, so it needs no list of
// GPUs. A candidate with `ptx` set stands for its capability and all later ones.
class ClaimList {
 public:
  // `highest` is the highest architecture that any file has or is written for.
  ClaimList(const ServiceJudge& judge, int highest, std::string_view torch_cuda) : torch_cuda_(torch_cuda) {
    for (int gpu = 0; gpu <= std::max(highest, 110) + 10; ++gpu) actual_.push_back(judge.service_of(gpu));
    claimed_.resize(actual_.size(), Service::none);
  }

  void add_if_true(const Arch& arch, Service service) {
    const std::vector<int> gpus = gpus_of(arch);
    if (!is_real(arch) || std::ranges::any_of(gpus, [&](int gpu) { return actual_[gpu] < service; })) return;
    for (const int gpu : gpus) claimed_[gpu] = std::max(claimed_[gpu], service);
    (service == Service::machine_code ? with_machine_code_ : from_ptx_).push_back(arch);
  }

  void add_if_true_and_new(const Arch& arch, Service service) {
    if (std::ranges::any_of(gpus_of(arch), [&](int gpu) { return claimed_[gpu] < service; }))
      add_if_true(arch, service);
  }

  ServedGpus result() const {
    ServedGpus served{normalized(with_machine_code_), {}};
    Archs rest;
    for (const Arch& arch : normalized(from_ptx_)) {
      const auto same_number = std::ranges::find(served.archs, arch.number, &Arch::number);
      if (arch.ptx && same_number != served.archs.end()) {
        same_number->ptx = true;
      } else {
        rest.push_back(arch);
      }
    }
    append(served.archs, rest);
    return {normalized(served.archs), rest};
  }

 private:
  std::vector<int> gpus_of(const Arch& arch) const {
    std::vector<int> gpus;
    for (int gpu = 0; gpu < static_cast<int>(actual_.size()); ++gpu) {
      if (arch.cubin_runs_on(gpu, torch_cuda_) || arch.ptx_runs_on(gpu)) gpus.push_back(gpu);
    }
    return gpus;
  }

  std::string_view torch_cuda_;
  std::vector<Service> actual_;  // by capability
  std::vector<Service> claimed_;
  Archs with_machine_code_;
  Archs from_ptx_;
};

}  // namespace

bool ServedGpus::has(int gpu, std::string_view torch_cuda) const {
  return std::ranges::any_of(
      archs, [&](const Arch& arch) { return arch.cubin_runs_on(gpu, torch_cuda) || arch.ptx_runs_on(gpu); });
}

bool has_loadable_code(const GpuFiles& files) {
  return !ServiceJudge(files, "").files().empty();
}

ServedGpus served_gpus(const GpuFiles& files, const Archs& asked, std::string_view torch_cuda) {
  const ServiceJudge judge(files, torch_cuda);
  Archs machine_code;
  Archs ptx;
  Archs mentioned = asked;
  for (const GpuFile& file : judge.files()) {
    append(mentioned, file.intent.archs);
    for (const GpuImage& image : file.code.images) {
      mentioned.push_back({image.number, image.suffix});
      if (image.form == CodeForm::machine) machine_code.push_back(mentioned.back());
      if (image.form == CodeForm::ptx && image.suffix.empty()) ptx.push_back({image.number, "", true});
    }
  }
  if (judge.files().empty()) return {};
  mentioned = normalized(mentioned);
  ClaimList claims(judge, mentioned.back().number, torch_cuda);

  for (const Arch& arch : asked) {
    const Arch own{arch.number, arch.suffix};
    const Arch later{arch.number, "", true};
    if (has_item(machine_code, own)) claims.add_if_true(own, Service::machine_code);
    if (arch.ptx && has_item(ptx, later)) claims.add_if_true(later, Service::from_ptx);
  }
  // Where a later GPU of the same family lacks code, only the `a` form of an architecture is true.
  Archs narrower;
  for (const Arch& arch : mentioned) append(narrower, {{arch.number, arch.suffix}, {arch.number, "a"}});
  for (const Archs& archs : {normalized(machine_code), narrower}) {
    for (const Arch& arch : archs) claims.add_if_true_and_new(arch, Service::machine_code);
  }
  Archs from_later;
  for (const Arch& arch : mentioned) from_later.push_back({arch.number, "", true});
  for (const Archs& archs : {normalized(ptx), from_later, narrower}) {
    for (const Arch& arch : archs) claims.add_if_true_and_new(arch, Service::from_ptx);
  }
  return claims.result();
}

ServedGpus planned_gpus(const Commands& commands, std::string_view torch_cuda, const Archs& targets) {
  GpuFiles files;
  for (const Compile& compile : commands.compiles) {
    if (compile.language != Language::cuda) continue;
    GpuFile& file = files.emplace_back(GpuFile{{}, compile.gpu_intent});
    for (const GpuCode& code : codes_in(compile.command)) {
      const CodeForm form = code.form() == CodeForm::ptx ? CodeForm::ptx : CodeForm::machine;  // after a device link
      file.code.images.push_back({form, code.arch().number, code.arch().suffix});
    }
  }
  return served_gpus(files, archs_asked_for(commands, targets), torch_cuda);
}

GpuFiles with_intents(const Fatbins& library, GpuFiles own) {
  GpuFiles files;
  for (const Fatbin& fatbin : library) {
    const auto source = std::ranges::find(own, fatbin, &GpuFile::code);
    files.push_back({fatbin, source == own.end() ? GpuIntent() : source->intent});
    if (source != own.end()) own.erase(source);
  }
  return files;
}

Archs archs_in(const GpuFiles& files) {
  Archs archs;
  for (const GpuFile& file : files) {
    for (const GpuImage& image : file.code.images)
      archs.push_back({image.number, image.suffix, image.form == CodeForm::ptx && image.suffix.empty()});
  }
  return normalized(archs);
}

Archs archs_asked_for(const Commands& commands, Archs targets) {
  for (const Compile& compile : commands.compiles) {
    if (compile.language == Language::cuda) append(targets, archs_in(compile.command));
  }
  return normalized(targets);
}

}  // namespace opsbuild
