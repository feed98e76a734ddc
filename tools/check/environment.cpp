#include "environment.hpp"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <initializer_list>

namespace check {
namespace {

bool is_relevant(const std::string& name) {
  const auto prefixes = {"GPUWIRE_", "NCCL_", "CUDA_"};
  return std::any_of(prefixes.begin(), prefixes.end(), [&](const char* prefix) { return name.rfind(prefix, 0) == 0; });
}

bool is_secret(const std::string& name) {
  const auto words = {"TOKEN", "SECRET", "PASSWORD", "_KEY"};
  return std::any_of(words.begin(), words.end(), [&](const char* word) { return name.find(word) != name.npos; });
}

}  // namespace

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  std::string plain;
  for (const unsigned char letter : std::string(value ? value : "")) {
    if (!std::isspace(letter)) plain += static_cast<char>(std::tolower(letter));
  }
  return plain;
}

// gpuwire takes a blank value for an unset one.
void reserve_direct_setting() { setenv("GPUWIRE_DIRECT", "", /* overwrite */ 0); }
void turn_direct_off() { setenv("GPUWIRE_DIRECT", "off", /* overwrite */ 1); }

std::vector<std::string> relevant_variables() {
  std::vector<std::string> found;
  for (char** entry = environ; *entry; ++entry) {
    std::string variable = *entry;
    const std::string name = variable.substr(0, variable.find('='));
    if (!is_relevant(name) || variable.size() <= name.size() + 1) continue;
    std::replace_if(variable.begin(), variable.end(), [](unsigned char letter) { return std::iscntrl(letter); }, '?');
    found.push_back(is_secret(name) ? name + "=(withheld)" : variable);
  }
  std::sort(found.begin(), found.end());
  return found;
}

}  // namespace check
