// A quantum Fourier transform of a state vector that is spread over the ranks, checked against the closed form.
// The highest qubits number the ranks, so each gate on one of them is a large exchange with a different partner.
// Such a group is used once and not committed.
#include <cmath>
#include <cstdio>
#include <cstring>

#include "backend.hpp"
#include "example.h"

namespace quantum {

constexpr double pi = 3.14159265358979323846;
constexpr double root_half = 0.70710678118654752440;

struct alignas(16) Complex {
  double re, im;
};

HOST_DEVICE inline Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
HOST_DEVICE inline Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
HOST_DEVICE inline Complex operator*(double a, Complex b) { return {a * b.re, a * b.im}; }
HOST_DEVICE inline Complex operator*(Complex a, Complex b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
HOST_DEVICE inline Complex phase(double angle) { return {cos(angle), sin(angle)}; }

HOST_DEVICE inline int64_t bit(int qubit) { return int64_t{1} << qubit; }

// The index-th basis state in which `qubit` is 0.
HOST_DEVICE inline int64_t with_zero_at(int qubit, int64_t index) {
  return (index >> qubit << (qubit + 1)) | (index & (bit(qubit) - 1));
}

// The input is a wave whose frequency lies between two whole numbers, as in phase estimation. No amplitude of it or
// of its transform is zero, so every byte that is exchanged matters.
struct Wave {
  int64_t length, peak;
  static constexpr double detuning = 1.0 / 3;

  HOST_DEVICE Complex before(int64_t state) const {
    const uint64_t turns = uint64_t(peak) * uint64_t(state) % uint64_t(length);
    return 1 / sqrt(double(length)) * phase(-2 * pi * (double(turns) + detuning * state) / length);
  }

  // The sum of a geometric series.
  HOST_DEVICE Complex after(int64_t state) const {
    const double offset = double((state - peak + length + length / 2) % length - length / 2) - detuning;
    return -sin(pi * detuning) / (length * sin(pi * offset / length)) * phase(-pi * (detuning + offset / length));
  }
};

// The amplitudes that one rank holds.
struct Shard {
  Complex *amplitudes;
  int64_t first, count;
};

struct Prepare {
  Shard shard;
  Wave wave;

  HOST_DEVICE void operator()(int64_t i) const { shard.amplitudes[i] = wave.before(shard.first + i); }
};

// What a Hadamard gate on `qubit`, and then the rotations controlled by each lower qubit, leave in `state`.
HOST_DEVICE inline Complex butterfly(int qubit, int64_t state, Complex zero, Complex one) {
  if (!(state & bit(qubit))) return root_half * (zero + one);
  return root_half * (zero - one) * phase(pi * double(state & (bit(qubit) - 1)) / double(bit(qubit)));
}

struct LocalGate {
  Shard shard;
  int qubit;

  HOST_DEVICE void operator()(int64_t pair) const {
    const int64_t low = with_zero_at(qubit, pair), high = low | bit(qubit);
    const Complex zero = shard.amplitudes[low], one = shard.amplitudes[high];
    shard.amplitudes[low] = butterfly(qubit, low, zero, one);
    shard.amplitudes[high] = butterfly(qubit, high, zero, one);
  }
};

struct SharedGate {
  Shard shard;
  const Complex *partners;
  int qubit;

  HOST_DEVICE void operator()(int64_t i) const {
    const int64_t state = shard.first + i;
    const Complex mine = shard.amplitudes[i], theirs = partners[i];
    const bool mine_is_one = (state & bit(qubit)) != 0;
    shard.amplitudes[i] = butterfly(qubit, state, mine_is_one ? theirs : mine, mine_is_one ? mine : theirs);
  }
};

struct LocalSwap {
  Shard shard;
  int low, high;

  HOST_DEVICE void operator()(int64_t index) const {
    const int64_t neither = with_zero_at(high, with_zero_at(low, index));
    const Complex kept = shard.amplitudes[neither | bit(low)];
    shard.amplitudes[neither | bit(low)] = shard.amplitudes[neither | bit(high)];
    shard.amplitudes[neither | bit(high)] = kept;
  }
};

struct Scatter {
  Complex *half;
  const Complex *received;
  int qubit;

  HOST_DEVICE void operator()(int64_t i) const { half[with_zero_at(qubit, i)] = received[i]; }
};

// Each lane adds up the squared errors of its share of the amplitudes.
struct SquaredError {
  Shard shard;
  Wave wave;
  double *sums;
  static constexpr int64_t lanes = 4096;

  HOST_DEVICE void operator()(int64_t lane) const {
    double sum = 0;
    for (int64_t i = lane; i < shard.count; i += lanes) {
      const Complex error = shard.amplitudes[i] - wave.after(shard.first + i);
      sum += error.re * error.re + error.im * error.im;
    }
    sums[lane] = sum;
  }
};

class Register {
 public:
  Register(gpuwire_comm *comm, int local_qubits, const Wave &wave)
      : comm_(comm),
        local_qubits_(local_qubits),
        amplitudes_(bit(local_qubits)),
        received_(bit(local_qubits)),
        shard_{amplitudes_.data(), gpuwire_rank(comm) * bit(local_qubits), bit(local_qubits)} {
    check(gpuwire_group_create(comm, &group_));
    backend::for_each(shard_.count, stream_, Prepare{shard_, wave});
  }
  ~Register() { check(gpuwire_group_destroy(&group_)); }

  void hadamard_and_rotations(int qubit) {
    if (qubit < local_qubits_) return backend::for_each(shard_.count / 2, stream_, LocalGate{shard_, qubit});

    // A post takes a snapshot, so the group can be filled again while the last exchange is still under way.
    const size_t bytes = shard_.count * sizeof(Complex);
    check(gpuwire_group_clear(group_));
    check(gpuwire_group_send(group_, shard_.amplitudes, bytes, partner(qubit), qubit));
    check(gpuwire_group_recv(group_, received_.data(), bytes, partner(qubit), qubit));
    exchange();
    backend::for_each(shard_.count, stream_, SharedGate{shard_, received_.data(), qubit});
  }

  // `low` is a local qubit.
  void swap(int low, int high) {
    if (high < local_qubits_) return backend::for_each(shard_.count / 4, stream_, LocalSwap{shard_, low, high});

    // The half in which the two qubits differ changes rank: a strided send, met by a contiguous receive.
    constexpr int64_t element = sizeof(Complex);
    Complex *half = shard_.amplitudes + (shard_.first & bit(high) ? 0 : bit(low));
    const int64_t extents[2] = {bit(low), shard_.count / bit(low + 1)};
    const int64_t strides[2] = {element, element * bit(low + 1)};
    check(gpuwire_group_clear(group_));
    check(gpuwire_group_send_strided(group_, half, element, 2, extents, strides, partner(high), low));
    check(gpuwire_group_recv(group_, received_.data(), shard_.count / 2 * element, partner(high), low));
    exchange();
    backend::for_each(shard_.count / 2, stream_, Scatter{half, received_.data(), low});
  }

  double distance_from_transform_of(const Wave &wave) {
    const backend::Array<double> sums(SquaredError::lanes);
    backend::for_each(SquaredError::lanes, stream_, SquaredError{shard_, wave, sums.data()});
    check(gpuwire_allreduce(comm_, sums.data(), sums.data(), sums.size(), GPUWIRE_FLOAT64, GPUWIRE_SUM, stream_.get()));
    check(gpuwire_wait_stream(comm_, stream_.get()));  // also vouches for every exchange before it
    double total = 0;
    for (const double sum : sums.download(stream_)) total += sum;
    return std::sqrt(total);
  }

 private:
  // On a GPU the stream holds the next gate back, and the host runs ahead. On the CPU the host itself must wait.
  void exchange() {
    check(gpuwire_post(group_, stream_.get()));
    if (!stream_.get()) check(gpuwire_wait(group_));
  }

  int partner(int qubit) const { return gpuwire_rank(comm_) ^ (1 << (qubit - local_qubits_)); }

  gpuwire_comm *comm_;
  gpuwire_group *group_ = nullptr;
  int local_qubits_;
  backend::Stream stream_;
  backend::Array<Complex> amplitudes_, received_;
  Shard shard_;
};

double error_of_transform(gpuwire_comm *comm, int qubits, int local_qubits) {
  const Wave wave{bit(qubits), bit(qubits) * 5 / 13};
  Register state(comm, local_qubits, wave);
  for (int qubit = qubits - 1; qubit >= 0; --qubit) state.hadamard_and_rotations(qubit);
  for (int qubit = 0; qubit < qubits / 2; ++qubit) state.swap(qubit, qubits - 1 - qubit);
  return state.distance_from_transform_of(wave);
}

}  // namespace quantum

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int qubits = 20, ranks, rank_qubits = 0;
  if (argc != 1 && !(argc == 3 && std::strcmp(argv[1], "--qubits") == 0 && parse_int(argv[2], 2, 48, &qubits))) {
    decline(EXIT_USAGE, "usage: statevector [--qubits N], with N from 2 to 48; 20 by default");
  }
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  while (ranks >> rank_qubits > 1) ++rank_qubits;
  if (ranks != 1 << rank_qubits || 2 * rank_qubits > qubits) {
    decline(EXIT_USAGE, "the number of ranks must be a power of two, and at most 2^(qubits / 2)");
  }

  backend::select_device();
  gpuwire_comm *comm;
  check(gpuwire_create_mpi(MPI_COMM_WORLD, nullptr, &comm));
  const double error = quantum::error_of_transform(comm, qubits, qubits - rank_qubits);
  if (gpuwire_rank(comm) == 0) {
    std::printf("statevector: %d qubits on %d ranks over %s\n", qubits, ranks,
                gpuwire_transport_name(gpuwire_transport(comm)));
    std::printf("distance from the closed form %.1e\n", error);
  }
  check(gpuwire_destroy(&comm));
  return finish(error < 1e-12);
}
