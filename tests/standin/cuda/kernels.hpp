// CPU versions of the kernels that the library and the suite load from PTX.
#pragma once

#include <string>

#include "api.hpp"

namespace standin {

// Copies a launch's arguments, and gives the work that runs it.
using Kernel = Work (*)(void **arguments, unsigned blocks);

// `ptx` is the module that the library has loaded.
Kernel find_library_kernel(const std::string &name, const std::string &ptx);

// Null if there is none of that name.
Kernel find_suite_kernel(const std::string &name);

}  // namespace standin
