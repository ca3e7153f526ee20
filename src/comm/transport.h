#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <span>
#include <string>
#include <vector>

#include "comm/transfer.h"
#include "core/blocks.h"
#include "core/exception.h"
#include "core/units.h"

namespace switchyard {

/// An error that every rank has learnt of, and now throws.
class SharedError : public Error {
 public:
  using Error::Error;
};

/// How ranks talk. Every call is collective, and starts with all ranks barrier. The barrier keeps
/// the time spent waiting apart from the transfer, and it is where ranks learn that one has failed:
/// that rank joins through `share`, and all of them throw the same `SharedError`.
///
/// This class is also the transport of a run with one rank.
class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  [[nodiscard]] virtual RankId rank() const { return RankId::root; }
  [[nodiscard]] virtual std::int32_t ranks() const { return 1; }
  [[nodiscard]] bool is_root() const { return rank() == RankId::root; }
  [[nodiscard]] virtual std::string library() const { return "none (one process)"; }
  /// All the time so far spent waiting for other ranks to arrive.
  [[nodiscard]] virtual Seconds waited() const { return {}; }

  virtual void barrier();
  /// Makes this rank's error, or that of the lowest rank that has one, everybody's.
  [[nodiscard]] virtual SharedError share(const Error& error);
  /// Not collective, and does not return: prints the error and ends every rank with status 1. It is
  /// for when others may be where no barrier reaches them.
  virtual void abort(const std::string& what);

  virtual void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives,
                        std::int64_t row_bytes);
  /// Element by element; every rank gets the result.
  virtual void sum(std::span<std::int64_t> values);
  /// Sends rank r the r-th of `ranks()` equal parts, and receives one from each.
  virtual void all_to_all(std::span<const std::int64_t> out, std::span<std::int64_t> in);
  /// Every rank gets every rank's bytes, which are equally many, in rank order.
  virtual void all_gather(std::span<const std::byte> mine, std::span<std::byte> all);
};

/// Any exception as an `Error`.
[[nodiscard]] Error describe(const std::exception_ptr& exception);

/// Runs `work` on every rank. If it throws on any, all throw the same `SharedError`.
template <class Work>
void together(Transport& transport, const Work& work) {
  try {
    work();
    transport.barrier();
  } catch (const SharedError&) {
    throw;
  } catch (...) {
    throw transport.share(describe(std::current_exception()));
  }
}

/// Every rank's value, in rank order.
template <class T>
[[nodiscard]] std::vector<T> gather_all(Transport& transport, const T& mine) {
  std::vector<T> all(transport.ranks());
  transport.all_gather(std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(all)));
  return all;
}

/// Each value is known to one rank, and is 0 on the others. Afterwards all have it, bit for bit.
void fill_in(Transport& transport, std::span<double> values);

/// The root's value.
[[nodiscard]] std::int64_t broadcast(Transport& transport, std::int64_t value);

/// Gives every rank the root's values.
template <class T>
void broadcast_all(Transport& transport, std::vector<T>& values) {
  values.resize(broadcast(transport, std::ssize(values)));
  if (values.empty()) return;
  const std::size_t bytes = values.size() * sizeof(T);
  std::vector<std::int64_t> words((bytes + 7) / 8);
  if (transport.is_root()) std::memcpy(words.data(), values.data(), bytes);
  transport.sum(words);
  std::memcpy(values.data(), words.data(), bytes);
}

/// Which rank hosts which devices.
class Hosting {
 public:
  Hosting(std::int32_t devices, std::int32_t ranks) : blocks_{devices, ranks} {}

  [[nodiscard]] RankId rank_of(DeviceId device) const {
    return RankId{blocks_.part_of(index(device))};
  }
  [[nodiscard]] DeviceRange devices_of(RankId rank) const {
    return {DeviceId{blocks_.first(index(rank))}, blocks_.size(index(rank))};
  }

 private:
  Blocks blocks_;
};

}  // namespace switchyard
