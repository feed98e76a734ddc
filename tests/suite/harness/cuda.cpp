#include "cuda.hpp"

#include "expect.hpp"

#include <dlfcn.h>

#include <unordered_map>

namespace suite::cuda {
namespace {

void *driver;

std::string name_of_error(int code) {
  const char *name = nullptr;
  return error_name.attempt(code, &name) == 0 && name ? name : text("error ", code);
}

} // namespace

std::string load() {
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (!driver) return dlerror();
  const int code = init.attempt(0);
  return code == 0 ? "" : "cuInit gave " + name_of_error(code);
}

void *symbol(const char *name) {
  // dlsym takes the loader's lock, which a thread that is loading NCCL holds for long.
  thread_local std::unordered_map<const char *, void *> known;
  void *&address = known[name];
  if (!address) address = dlsym(driver, name);
  if (!address) fail(text("the driver has no ", name));
  return address;
}

void trace_call(const char *function) { trace(function); }

void expect_success(int code, const char *function) {
  if (code != 0) fail(text(function, " gave ", name_of_error(code)));
}

// The pattern is the one in pattern.hpp.
const char kernels_ptx[] = R"(
.version 7.0
.target sm_70
.address_size 64

// Returns after the given time, or once the word at `gate`, if there is one, is not zero.
.visible .entry suite_spin(.param .u64 nanoseconds, .param .u64 gate)
{
  .reg .pred %stop;
  .reg .b32 %open;
  .reg .b64 %deadline, %time, %gate;
  ld.param.u64 %deadline, [nanoseconds];
  ld.param.u64 %gate, [gate];
  mov.u64 %time, %globaltimer;
  add.u64 %deadline, %deadline, %time;
AGAIN:
  nanosleep.u32 20000;
  mov.u64 %time, %globaltimer;
  setp.ge.u64 %stop, %time, %deadline;
  @%stop ret;
  setp.eq.u64 %stop, %gate, 0;
  @%stop bra AGAIN;
  ld.volatile.u32 %open, [%gate];
  setp.eq.u32 %stop, %open, 0;
  @%stop bra AGAIN;
  ret;
}

.func (.reg .b32 %byte) pattern(.reg .b64 %key, .reg .b64 %index)
{
  .reg .b32 %shift;
  .reg .b64 %word, %high;
  shr.u64 %word, %index, 3;
  add.u64 %word, %word, %key;
  mul.lo.u64 %word, %word, 0x9E3779B97F4A7C15;
  shr.u64 %high, %word, 32;
  xor.b64 %word, %word, %high;
  cvt.u32.u64 %shift, %index;
  and.b32 %shift, %shift, 7;
  shl.b32 %shift, %shift, 3;
  shr.u64 %word, %word, %shift;
  cvt.u32.u64 %byte, %word;
  and.b32 %byte, %byte, 255;
  ret;
}

.visible .entry suite_fill(.param .u64 data, .param .u64 bytes, .param .u64 key)
{
  .reg .pred %stop;
  .reg .b32 %block, %blocks, %threads, %thread, %byte;
  .reg .b64 %data, %bytes, %key, %index, %step, %address;
  ld.param.u64 %data, [data];
  ld.param.u64 %bytes, [bytes];
  ld.param.u64 %key, [key];
  mov.u32 %block, %ctaid.x;
  mov.u32 %blocks, %nctaid.x;
  mov.u32 %threads, %ntid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %index, %thread;
  mad.wide.u32 %index, %block, %threads, %index;
  mul.wide.u32 %step, %blocks, %threads;
NEXT:
  setp.ge.u64 %stop, %index, %bytes;
  @%stop ret;
  call (%byte), pattern, (%key, %index);
  add.u64 %address, %data, %index;
  st.u8 [%address], %byte;
  add.u64 %index, %index, %step;
  bra NEXT;
}

// Stores the offset of a wrong byte at `result`, if there is one.
.visible .entry suite_verify(.param .u64 data, .param .u64 bytes, .param .u64 key, .param .u64 result)
{
  .reg .pred %stop, %right;
  .reg .b32 %block, %blocks, %threads, %thread, %byte, %found;
  .reg .b64 %data, %bytes, %key, %index, %step, %address;
  ld.param.u64 %data, [data];
  ld.param.u64 %bytes, [bytes];
  ld.param.u64 %key, [key];
  mov.u32 %block, %ctaid.x;
  mov.u32 %blocks, %nctaid.x;
  mov.u32 %threads, %ntid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %index, %thread;
  mad.wide.u32 %index, %block, %threads, %index;
  mul.wide.u32 %step, %blocks, %threads;
NEXT:
  setp.ge.u64 %stop, %index, %bytes;
  @%stop ret;
  call (%byte), pattern, (%key, %index);
  add.u64 %address, %data, %index;
  ld.u8 %found, [%address];
  setp.eq.u32 %right, %found, %byte;
  @%right add.u64 %index, %index, %step;
  @%right bra NEXT;
  ld.param.u64 %address, [result];
  st.volatile.u64 [%address], %index;
  ret;
}
)";

} // namespace suite::cuda
