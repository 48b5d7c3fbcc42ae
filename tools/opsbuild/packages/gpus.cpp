#include "packages/gpus.hpp"

#include <set>

namespace opsbuild {

GpuFiles distinct_gpu_files(const fs::path& library) {
  GpuFiles files;
  for (const Fatbin& fatbin : try_read_fatbins(library)) {
    if (std::ranges::count(files, fatbin, &GpuFile::code) == 0) files.push_back({fatbin});
  }
  return files;
}

bool chooses_kernels_by_gpu(const GpuFiles& files) {
  std::set<Strings> lists;
  for (const GpuFile& file : files) {
    if (file.code.role == FatbinRole::whole || file.code.role == FatbinRole::relocatable)
      lists.insert(arch_texts(archs_in(GpuFiles{file})));
  }
  return lists.size() > 2;
}

GpuFiles as_one_file(const GpuFiles& files) {
  GpuFiles whole(1);
  for (const GpuFile& file : files) {
    for (const GpuImage& image : file.code.images) append_new(whole[0].code.images, image);
  }
  return whole;
}

}  // namespace opsbuild
