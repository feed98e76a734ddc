// Of NCCL's files only the one in NCCL_CONF_FILE is read, so that the machine's own cannot change a test.
#include "settings.hpp"

#include <fstream>

#include "../support.hpp"

namespace standin {

int version() { return static_cast<int>(setting("STANDIN_NCCL_VERSION", 23203)); }

std::string nccl_text(const std::string &name) {
  if (const char *value = std::getenv(name.c_str())) return value;
  const char *path = std::getenv("NCCL_CONF_FILE");
  if (!path || version() < 22300) return "";
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.rfind(name + "=", 0) == 0) return line.substr(name.size() + 1);
  }
  return "";
}

long nccl_number(const std::string &name, long fallback) {
  const std::string text = nccl_text(name);
  return text.empty() ? fallback : std::strtol(text.c_str(), nullptr, 0);
}

}  // namespace standin
