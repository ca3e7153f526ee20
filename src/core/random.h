#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/ids.h"

namespace switchyard {

/// What a stream is for. The numbers enter every result: add new ones at the end, up to 64.
enum class Purpose : std::uint8_t {
  activations,
  embedding,
  output_gradient,
  router,
  expert_in,
  expert_out,
  shared_in,
  shared_out,
  sampler,
  popularity,
  domains,
  second_expert,
  priority,
  placement,
  document_order,
  tokenizer_sample,
  random_delay,
  query,
  key_value,
  attention_out,
  dense_in,
  dense_out,
  unembedding,
  gate_jitter,
  gate_noise,
  expert_dropout,
  pool_size,
  sequence_order,
  subset,
  clusters,
  trace_documents,
  cross_query,
  cross_key_value,
  cross_out,
  position_bias,
  spans,
  sampling,
  encoder_embedding,
  query_down,
  key_value_down,
  key_rope,
  shared_gate,
  value,
  token_ids,
  hash_table,
  exploration,
  input_dropout,
  dropout,
  latent_down,
  latent_up,
  fitted_experts,
  drift,
};

/// Counter-based random numbers (Philox4x32-10): word i of a stream is a function of its name and
/// i alone, so no result depends on which rank or thread asks.
class RandomStream {
 public:
  /// `owner` is the device, expert or token that the numbers belong to.
  RandomStream(std::uint64_t seed, Purpose purpose, Pass pass = {}, std::int64_t owner = 0);

  [[nodiscard]] std::uint32_t next() {
    if (used_ == words_.size()) refill();
    return words_[used_++];
  }
  /// In [0, 1).
  [[nodiscard]] double uniform() { return next() * 0x1p-32; }
  /// In [0, n).
  [[nodiscard]] std::uint64_t below(std::uint64_t n);
  /// Uniform values with mean 0 and the given standard deviation.
  void fill(std::span<float> values, float deviation);

  /// Makes word 4·block the next.
  void seek(std::uint64_t block) {
    block_ = block;
    used_ = words_.size();
  }
  /// The words from 4·block on, whatever `next` has used.
  [[nodiscard]] std::array<std::uint32_t, 4> at(std::uint64_t block) const;

 private:
  void refill();

  std::array<std::uint32_t, 2> key_;
  std::array<std::uint32_t, 3> name_;
  std::array<std::uint32_t, 32> words_{};
  std::size_t used_ = words_.size();
  std::uint64_t block_ = 0;
};

/// A seeded permutation of 0 … size − 1 that is never held in memory.
class Shuffle {
 public:
  Shuffle(const RandomStream& stream, std::int64_t size);
  [[nodiscard]] std::int64_t operator()(std::int64_t i) const;

 private:
  RandomStream stream_;
  std::uint64_t size_;
  int half_bits_;
};

}  // namespace switchyard
