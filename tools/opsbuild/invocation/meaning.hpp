// What the options of an Invocation add up to. Pure: nothing here reads a file.
#pragma once

#include "invocation/invocation.hpp"

namespace opsbuild {

// The option that sets a C++ standard before `standard`, which is a number such as 20, if that is the one that counts.
std::optional<Option> older_standard(const Invocation& invocation, int standard);
// With that standard in place of each that it has. GNU's extensions stay as they were.
Invocation with_standard(const Invocation& invocation, int standard);

// The flags that decide which instructions the host's code may use, as GCC spells them.
Strings instruction_set_flags(const Invocation& invocation);
// Whether they follow the CPU on which the compiler runs, as -march=native does.
bool follows_this_cpu(const Invocation& invocation);
Invocation without_native_cpu(const Invocation& invocation);

// Whether it makes code that needs a device link.
bool makes_relocatable_device_code(const Invocation& invocation);

// -dc stands for -rdc=true and -c, and nvcc takes only one of its phases.
Invocation without_own_phase(const Invocation& nvcc);

bool only_preprocesses(const Invocation& invocation);

bool uses_clangs_precompiled_header(const Invocation& invocation);

bool makes_debug_information(const Invocation& invocation);

// Where a -D chooses the other kind of std::string, it chooses that one.
Invocation with_string_abi(const Invocation& invocation, bool is_cxx11);

// Where its only rule for overflow is that signed numbers wrap around, pointers do so too, as from Python 3.12 on.
Invocation with_wrapping_pointers(const Invocation& invocation);

// "NAME" for the value "NAME(x)=1" of a -D.
std::string macro_name(const std::string& define);

// For a message.
std::string spelled(const Option& option);

}  // namespace opsbuild
