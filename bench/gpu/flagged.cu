#include "flagged.hpp"
#include "spin.cuh"

namespace bench::flagged {
namespace {

// A volatile access is a relaxed one at system scope, and an aligned one of 8 bytes is never torn.
__device__ void send(Word *slot, uint32_t piece, uint32_t step) {
  *static_cast<volatile Word *>(slot) = Word{step} << 32 | piece;
}

__device__ uint32_t receive(const Word *slot, uint32_t step, int *gave_up) {
  Word word;
  const auto arrived = [&] {
    word = *static_cast<const volatile Word *>(slot);
    return word >> 32 == step;
  };
  spin_until(arrived, gave_up);
  return uint32_t(word);
}

struct Shift {
  const uint32_t *sent;
  uint32_t *received;
  Inbox *to;
};

// A block for each direction, and a thread for each piece. Every thread sends before it waits, and two blocks fit
// on any share of a GPU, so no rank can hold up the one that it waits for.
__global__ void exchange_rows(Shift first, Shift second, Inbox *mine, int *gave_up) {
  const unsigned direction = blockIdx.x, i = threadIdx.x;
  const Shift shift = direction == 0 ? first : second;
  const uint32_t piece = shift.sent[i];
  const uint32_t step = next_number(&mine->exchanges[direction]);
  send(&shift.to->rows[step % 2][direction][i], piece, step);
  shift.received[i] = receive(&mine->rows[step % 2][direction][i], step, gave_up);
}

// Two threads for each rank, this one included.
__global__ void add_terms(const __grid_constant__ Inboxes inboxes, const uint32_t *term, double *total) {
  __shared__ uint32_t pieces[most_ranks][2];
  const unsigned peer = threadIdx.x / 2, i = threadIdx.x % 2;
  Inbox *mine = inboxes.of[inboxes.rank];
  const uint32_t piece = term[i];
  const uint32_t step = next_number(&mine->reductions);
  send(&inboxes.of[peer]->terms[step % 2][inboxes.rank][i], piece, step);
  pieces[peer][i] = receive(&mine->terms[step % 2][peer][i], step, inboxes.gave_up);
  __syncthreads();
  if (threadIdx.x != 0) return;
  double so_far = 0;
  for (int rank = 0; rank < inboxes.ranks; ++rank) so_far += __hiloint2double(pieces[rank][1], pieces[rank][0]);
  *total = so_far;
}

}  // namespace

void exchange_halos(const Inboxes &inboxes, const std::vector<Transfer> &halos, cudaStream_t stream) {
  const auto shift = [&](const Transfer &halo) {
    return Shift{reinterpret_cast<const uint32_t *>(halo.sent.data), reinterpret_cast<uint32_t *>(halo.received.data),
                 inboxes.of[halo.to_rank]};
  };
  Inbox *mine = inboxes.of[inboxes.rank];
  exchange_rows<<<2, row_pieces, 0, stream>>>(shift(halos[0]), shift(halos[1]), mine, inboxes.gave_up);
  backend::check_cuda(cudaGetLastError());
}

void sum(const Inboxes &inboxes, Reduction reduction, cudaStream_t stream) {
  const auto *term = reinterpret_cast<const uint32_t *>(reduction.mine);
  add_terms<<<1, 2 * inboxes.ranks, 0, stream>>>(inboxes, term, reduction.total);
  backend::check_cuda(cudaGetLastError());
}

}  // namespace bench::flagged
