// Conjugate gradients whose iterates have the same bits on any number of ranks. This is the part to copy.
#pragma once

#include <cmath>
#include <gpuwire.hpp>
#include <vector>

#include "backend.hpp"
#include "example.h"
#include "system.hpp"

namespace poisson {

class ConjugateGradients {
 public:
  // The dot products. They stay in the transport's memory, so that an iteration never needs the host.
  struct Scalars {
    double rr, pq, next_rr;
  };

  // Starts from x = 0. Collective.
  ConjugateGradients(gpuwire::Communicator &comm, const System &system, const backend::Stream &stream)
      : comm_(comm), stream_(stream), rows_(system.rows),
        row_starts_(system.row_starts, stream), columns_(system.columns, stream), values_(system.values, stream),
        x_(std::vector<double>(rows_), stream), r_(system.load, stream), p_(with_ghosts(system), stream), q_(rows_),
        products_(rows_), scalars_(std::vector<Scalars>(1), stream), halos_(comm) {
    for (const auto &[peer, halo] : system.halos) {
      check(gpuwire_group_send_indexed(halos_.get(), p_.data(), sizeof(double), p_.size(), halo.sent.data(),
                                       halo.sent.size(), peer, 0));
      check(gpuwire_group_recv_indexed(halos_.get(), p_.data(), sizeof(double), p_.size(), halo.received.data(),
                                       halo.received.size(), peer, 0));
    }
    halos_.set_name("halos").commit();
    dot(r_.data(), r_.data(), &scalars_.data()->rr);
  }

  // On a GPU this only queues work on one stream, and each time the same work on the same addresses. So it can be
  // captured in a graph. NCCL cannot connect in a capture, but the constructor's sum has seen to that.
  void iterate() {
    const int64_t *row_starts = row_starts_.data(), *columns = columns_.data();
    const double *values = values_.data();
    double *x = x_.data(), *r = r_.data(), *p = p_.data(), *q = q_.data();
    Scalars *s = scalars_.data();

    halos_.post(stream_.get());
    wait_if_on_cpu();
    backend::for_each(rows_, stream_, [=] HOST_DEVICE(int64_t i) {
      double sum = 0;
      for (int64_t k = row_starts[i]; k < row_starts[i + 1]; ++k) sum += values[k] * p[columns[k]];
      q[i] = sum;
    });
    dot(p, q, &s->pq);
    backend::for_each(rows_, stream_, [=] HOST_DEVICE(int64_t i) {
      const double alpha = ratio(s->rr, s->pq);
      x[i] += alpha * p[i];
      r[i] -= alpha * q[i];
    });
    dot(r, r, &s->next_rr);
    backend::for_each(rows_, stream_, [=] HOST_DEVICE(int64_t i) { p[i] = r[i] + ratio(s->next_rr, s->rr) * p[i]; });
    backend::for_each(1, stream_, [=] HOST_DEVICE(int64_t) { s->rr = s->next_rr; });
  }

  // Each product is rounded alone and their sum only once, so it does not matter which rank holds which.
  void dot(const double *a, const double *b, double *result) {
    double *products = products_.data();
    backend::for_each(rows_, stream_, [=] HOST_DEVICE(int64_t i) { products[i] = a[i] * b[i]; });
    check(gpuwire_sum_exact(comm_.get(), products, rows_, GPUWIRE_FLOAT64, result, stream_.get()));
    wait_if_on_cpu();
  }

  // Waits for the iterations so far, and vouches for their exchanges and sums.
  double residual_norm() {
    comm_.wait_stream(stream_.get());
    return std::sqrt(scalars_.download(stream_)[0].rr);
  }

  const backend::Array<double> &x() const { return x_; }
  // For a kernel that tests for convergence.
  const Scalars *scalars() const { return scalars_.data(); }

 private:
  // The residual may reach zero between two checks, and x must then stay as it is.
  static HOST_DEVICE double ratio(double a, double b) { return b == 0 ? 0 : a / b; }

  static std::vector<double> with_ghosts(const System &system) {
    std::vector<double> values = system.load;
    values.resize(system.nodes.size(), NAN);  // a ghost that never arrives spoils the result
    return values;
  }

  // The CPU has no stream to hold its next loop back.
  void wait_if_on_cpu() {
    if (!stream_.get()) comm_.wait_stream();
  }

  gpuwire::Communicator &comm_;
  const backend::Stream &stream_;
  const int64_t rows_;
  const backend::Array<int64_t> row_starts_, columns_;
  const backend::Array<double> values_;
  backend::Array<double> x_, r_, p_, q_, products_;
  backend::Array<Scalars> scalars_;
  gpuwire::Group halos_;
};

}  // namespace poisson
