// Reads the table of options, tools/python/opsbuild/_serving/options.txt, which is compiled into the command.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// What an option is for. Each name is also a word in the table.
#define OPSBUILD_ROLES(X)                                                                           \
  X(other)           /* nothing is known of it, so it may change the code */                        \
  X(launcher)        /* a word before the compiler, such as ccache */                               \
  X(program)         /* the compiler */                                                             \
  X(input)           /* a source, an object or a library, by its path */                            \
  X(output)          /* -o */                                                                       \
  X(compile_only)    /* -c */                                                                       \
  X(device_compile)  /* -dc, which is -c with relocatable device code */                            \
  X(device_link)     /* -dlink */                                                                   \
  X(other_phase)     /* it makes neither an object nor a library */                                 \
  X(shared)          /* -shared */                                                                  \
  X(language)        /* -x, for the inputs that follow it */                                        \
  X(depfile)         /* all that is about the list of files which were read */                      \
  X(side_files)      /* it writes or reads files beside the object */                               \
  X(option_file)     /* @FILE */                                                                    \
  X(define)          /* -D */                                                                       \
  X(undefine)        /* -U */                                                                       \
  X(include_folder)  /* -I */                                                                       \
  X(system_folder)   /* -isystem */                                                                 \
  X(quoted_folder)   /* -iquote */                                                                  \
  X(late_folder)     /* -idirafter */                                                               \
  X(library_folder)  /* -L */                                                                       \
  X(other_folder)    /* a folder, or the start of one's path, that is not searched as it is */      \
  X(forced_header)   /* -include */                                                                 \
  X(forced_macros)   /* -imacros */                                                                 \
  X(other_file)      /* a file that the tool reads, such as a linker script */                      \
  X(library)         /* -l */                                                                       \
  X(link_mode)       /* it changes how the libraries after it are linked */                         \
  X(keyword)         /* the linker's -z */                                                          \
  X(standard)        /* -std */                                                                     \
  X(optimization)    /* -O */                                                                       \
  X(debug)           /* -g, -G and -lineinfo */                                                     \
  X(late_code)       /* -flto: the object holds no machine code, which is made when it is linked */ \
  X(wrapping)        /* -fwrapv */                                                                  \
  X(overflow)        /* any other rule for the overflow of a signed number or a pointer */          \
  X(cpu)             /* -m: the instructions that the code may use */                               \
  X(warning)         /* it changes only what is printed, or refused */                              \
  X(process)         /* it changes how the tool works, and not what the code does */                \
  X(position)        /* -fPIC */                                                                    \
  X(prefix_map)      /* it rewrites paths in __FILE__ or in debug information */                    \
  X(openmp)          /* -fopenmp */                                                                 \
  X(sanitizer)       /* -fsanitize */                                                               \
  X(seed)            /* -frandom-seed */                                                            \
  X(toolchain)       /* it chooses the programs that the compiler runs */                           \
  X(host_compiler)   /* nvcc's -ccbin */                                                            \
  X(gpu_pair)        /* -gencode */                                                                 \
  X(gpu_source)      /* -arch */                                                                    \
  X(gpu_code)        /* -code */                                                                    \
  X(relocatable)     /* -rdc, which is true or false */                                             \
  X(link_time_code)  /* -dlto */                                                                    \
  X(threads)         /* how many architectures nvcc compiles at once */                             \
  X(template_stub)   /* -static-global-template-stub, which nvcc has from 12.8 on */                \
  X(to_compiler)     /* This and the next three hand options to another tool. An Invocation */      \
  X(to_preprocessor) /* lists those options in their place, so none has such a role. */             \
  X(to_assembler)                                                                                   \
  X(to_linker)

namespace opsbuild {

enum class Role : uint8_t {
#define OPSBUILD_ENUMERATOR(name) name,
  OPSBUILD_ROLES(OPSBUILD_ENUMERATOR)
#undef OPSBUILD_ENUMERATOR
};

std::string role_name(Role role);

// Whose options the words are. `cc` is GCC's or Clang's driver, also where it links.
enum class Dialect : uint8_t { cc, cpp, as, ld, nvcc };

enum class ValueForm : uint8_t { none, joined, joined_or_next, equals_or_next };

struct Spelling {
  std::string name;
  ValueForm form = ValueForm::none;
  bool is_list = false;
  Role role = Role::other;
};

const std::vector<Spelling>& spellings_of(Dialect dialect);

// The longest that `word` begins with; null if there is none.
const Spelling* find_spelling(Dialect dialect, std::string_view word);

}  // namespace opsbuild
