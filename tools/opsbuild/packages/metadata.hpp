// Parses what installers write about a package. Any bytes are safe input.
#pragma once

#include "packages/installed.hpp"

namespace opsbuild {

// As package indexes compare names: "Flash_Attn" is "flash-attn".
std::string canonical_package_name(std::string_view name);

// "_C.so" and "libcudart.so.12", but not "a.so.txt".
bool is_named_as_library(std::string_view path);

struct RecordedFiles {
  std::vector<InstalledFile> libraries;  // with the paths as they are written
  Strings pointers;                      // the files by which an editable install finds its sources
  std::string fault;                     // it follows the file's name: "is cut short"
};
RecordedFiles parse_record_file(std::string_view text);

// Every path in a RECORD, as it is written. Lines that are not whole are passed over.
Strings recorded_paths(std::string_view text);

// The values of one field of METADATA or WHEEL.
Strings metadata_values(std::string_view text, std::string_view field);

// What follows the name in a requirement of that package: "==2.10.0", or empty if any version will do.
std::optional<std::string> required_versions(const Strings& requirements, std::string_view name);

// The package requires torch, and that version meets the requirement.
bool accepts_torch(const InstalledPackage& package, std::string_view version);

// The torch that a version's label or a path names, as "2.10" in "1.0+cu12torch2.10" and in "lib/addon_torch210.so".
std::string torch_named_in(std::string_view text);

// The torch that a package's label or requirements tie it to, as "2.10.0" or "2.10". Empty if they allow several.
std::string torch_pinned_by(const InstalledPackage& package);

}  // namespace opsbuild
