// Assertions inside a rank. A failed one never returns and never unwinds, since an exchange may still be using the
// buffers: the rank says what happened and waits for the runner to kill it.
#pragma once

#include "shared_block.hpp"
#include "util.hpp"

#include <gpuwire.h>

namespace suite {

/// Names the record that this thread's assertions write to. Other threads of the process use the first one named.
void report_to(Progress &progress);
/// Leaves a trace for the runner to print if the case hangs or fails.
void trace(const char *where);
[[noreturn]] void stop_rank(State state, const std::string &message);
[[noreturn]] void fail(const std::string &message);

void expect_status(gpuwire_status found, gpuwire_status expected);
/// `words` holds alternatives, separated by '|'. One that ends in a digit does not match a longer number.
void expect_mention(const std::string &message, const std::string &words);

/// Says what a loop is working on, in any failure while it lives.
class During {
public:
  template <class... Parts> explicit During(const Parts &...parts) { push(text(parts...)); }
  ~During();
  During(const During &) = delete;
  During &operator=(const During &) = delete;

private:
  static void push(std::string activity);
};

} // namespace suite

#define SUITE_QUOTE_(word) #word
#define SUITE_QUOTE(word) SUITE_QUOTE_(word)
#define SUITE_HERE(code) __FILE__ ":" SUITE_QUOTE(__LINE__) ": " code

/// Evaluates `call`, leaving a trace first.
#define TRACED(call) (::suite::trace(SUITE_HERE(#call)), (call))
#define EXPECT_STATUS(call, status) ::suite::expect_status(TRACED(call), status)
#define EXPECT_OK(call) EXPECT_STATUS(call, GPUWIRE_OK)
/// The call must be refused as a bad argument, in a message that has one of `words`.
#define EXPECT_REFUSED(call, words)                                                                                    \
  (EXPECT_STATUS(call, GPUWIRE_ERR_ARGUMENT), ::suite::expect_mention(gpuwire_last_error(), words))
/// The arguments after the condition explain a failure.
#define EXPECT(condition, ...) (TRACED(condition) ? void() : ::suite::fail(::suite::text(__VA_ARGS__)))
#define EXPECT_EQUAL(found, expected) EXPECT((found) == (expected), "found ", found, " instead of ", expected)
