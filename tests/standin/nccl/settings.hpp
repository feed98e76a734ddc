// The release that the stand-in plays, and NCCL's own variables.
#pragma once

#include <string>

namespace standin {

int version();

// From the environment, or else the configuration file. Empty if neither has it.
std::string nccl_text(const std::string &name);
long nccl_number(const std::string &name, long fallback);

}  // namespace standin
