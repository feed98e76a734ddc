#include "expect.hpp"

#include <unistd.h>

#include <cstring>

namespace suite {
namespace {

std::atomic<Progress *> process_progress;
thread_local Progress *thread_progress;
thread_local const char *last_trace = "";
thread_local std::vector<std::string> activities;

Progress &own_progress() { return thread_progress ? *thread_progress : *process_progress; }

const char *without_folders(const char *where) {
  const char *start = where;
  for (const char *letter = where; *letter && *letter != ':'; ++letter) {
    if (*letter == '/') start = letter + 1;
  }
  return start;
}

bool mentions(const std::string &message, const std::string &word) {
  if (!std::isdigit(word.back())) return contains(message, word);
  for (size_t at = message.find(word); at != std::string::npos; at = message.find(word, at + 1)) {
    const bool digit_before = at > 0 && std::isdigit(word[0]) && std::isdigit(message[at - 1]);
    if (!digit_before && !std::isdigit(message[at + word.size()])) return true;
  }
  return false;
}

} // namespace

void report_to(Progress &progress) {
  thread_progress = &progress;
  Progress *none = nullptr;
  process_progress.compare_exchange_strong(none, &progress);
}

void trace(const char *where) {
  last_trace = without_folders(where);
  if (thread_progress) store_text(thread_progress->where, last_trace);
}

void stop_rank(State state, const std::string &message) {
  store_text(own_progress().message, message.c_str());
  own_progress().state = state;
  for (;;) pause();
}

void fail(const std::string &message) {
  std::string whole = text(message, "\n  at ", last_trace);
  for (const std::string &activity : activities) whole += "\n  during " + activity;
  stop_rank(State::failed, whole);
}

void expect_status(gpuwire_status found, gpuwire_status expected) {
  if (found == expected) return;
  const std::string error = found == GPUWIRE_OK ? "" : text(": ", gpuwire_last_error());
  fail(text("expected ", gpuwire_status_name(expected), ", but got ", gpuwire_status_name(found), error));
}

void expect_mention(const std::string &message, const std::string &words) {
  for (const std::string &word : split(words, '|')) {
    if (mentions(message, word)) return;
  }
  fail(text("expected '", words, "' in: ", message));
}

void During::push(std::string activity) { activities.push_back(std::move(activity)); }

During::~During() { activities.pop_back(); }

} // namespace suite
