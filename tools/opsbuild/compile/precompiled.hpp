// Precompiles the system headers with which C++ files begin, such as torch/extension.h, and keeps them between builds.
//
// GCC takes a precompiled header only as a file's very first #include, and real files reach torch through headers of
// their own. So the preprocessor is asked for each file's preamble (inputs/preamble.hpp), and that is given to the
// compile with -include. This is done only where the preprocessor then gives the same code, so the object is the same.
//
// A header is named by the content of all that it reads, and by the flags that can bear on it. Any project whose files
// begin alike can therefore use it, and it is never out of date.
#pragma once

#include <map>
#include <vector>

#include "compile/ninja_run.hpp"
#include "inputs/observer.hpp"
#include "inputs/preamble.hpp"
#include "model/commands.hpp"

namespace opsbuild {

struct HeaderUse {
  std::string name;     // for -include. The compile's dependency file has been written already
  std::string awaited;  // the output of the step that makes the header, unless it is kept
};

// Call `prepare` once, and `keep` for each of its steps that succeeds.
class PrecompiledHeaders {
 public:
  PrecompiledHeaders(fs::path folder, Observer& observer) : folder_(std::move(folder)), observer_(observer) {}

  // `compiles` are all that are about to run. Returns the steps that make new headers.
  std::vector<Step> prepare(const std::vector<const Compile*>& compiles, int jobs);
  const HeaderUse* use_of(const std::string& object) const;
  void keep(const Step& step) const;

 private:
  struct Header {
    std::string name;
    PreambleCut cut;
    Strings flags;  // for making it
  };
  struct File {
    const Compile* compile;
    std::string code_hash = {};
    std::vector<Header> headers = {};  // that it could use, the smallest first
    const Header* chosen = nullptr;
  };

  std::string text_of(const std::string& file, const Compile& compile) const;
  Preprocessed preprocess(const Compile& compile, const std::string& header) const;
  Header describe(const PreambleCut& cut, const Compile& compile);
  bool is_mentioned(const std::string& macro, const PreambleCut& cut, const Compile& compile);
  bool link_if_kept(const std::string& name);
  bool gives_same_code(const File& file) const;
  std::vector<Step> choose(std::vector<File>& files, size_t idle_files);

  fs::path folder_;
  Observer& observer_;
  std::map<std::string, bool> mentions_;
  std::map<std::string, bool> kept_;
  std::map<std::string, HeaderUse> uses_;
};

}  // namespace opsbuild
