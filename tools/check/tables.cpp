#include "tables.hpp"

#include <cstdio>

namespace check {
namespace {

std::string padded(std::string text, std::size_t width) {
  if (text.size() < width) text.resize(width, ' ');
  return text;
}

std::string row_start(const std::string& name, const Link& link) {
  return "  " + padded(name, 14) + (link.same_host ? " within a host  " : " between hosts  ");
}

std::string figure(const char* format, double value, const char* if_unmeasured) {
  char text[64];
  std::snprintf(text, sizeof text, format, value);
  return value > 0 ? text : if_unmeasured;
}

std::string row(const std::string& name, const Link& link, std::size_t asked_bytes) {
  std::string line = row_start(name, link) + padded(std::string(link.route.name()), 6);
  line += figure(" %10.1f us", link.latency_s * 1e6, "          - us");
  line += figure(" %9.2f GB/s", link.bytes_per_s * 1e-9, "         - GB/s");
  if (link.bytes != asked_bytes) line += " at " + std::to_string(link.bytes) + " bytes";
  if (link.is_wrong()) line += "  WRONG: " + std::to_string(link.wrong_bytes) + " bytes";
  return line + (link.slow ? "  SLOW\n" : "\n");
}

}  // namespace

std::string route_table(const std::vector<Link>& links) {
  std::string table;
  for (const Link& link : links) {
    const Route& route = link.route;
    const bool is_first = route.smallest == 1, is_last = route.largest == SIZE_MAX;
    table += is_first ? row_start(link.ends(), link) : ", then ";
    table += route.name();
    if (!is_last) table += " up to " + std::to_string(route.largest) + " bytes";
    if (is_last) table += is_first ? " at every size\n" : "\n";
  }
  return table;
}

std::string link_table(const std::vector<Link>& links, std::size_t asked_bytes, bool every_link) {
  std::string table;
  for (const Link& link : links) {
    if (every_link || link.slow || link.is_wrong()) table += row(link.ends(), link, asked_bytes);
  }
  for (const Link& usual : typical_links(links)) table += row("median", usual, asked_bytes);
  return table;
}

}  // namespace check
