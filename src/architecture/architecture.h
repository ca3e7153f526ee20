#pragma once

// The shape of a model. The executor, the cost model, the memory estimate and the loaders all read
// this one description.

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/backend.h"

namespace switchyard {

enum class Side : std::uint8_t { encoder, decoder };

enum class PositionEncoding : std::uint8_t {
  none,
  rope,
  relative_bias,  ///< T5's: one learnt table, which all blocks of a side share
};

enum class RopeScaling : std::uint8_t { none, linear, yarn, llama3 };

/// RoPE's angles. A scaling slows some or all of them, to lengthen the context.
struct Rope {
  double base = 1e4;
  RopeScaling scaling = RopeScaling::none;
  double factor = 1;
  // Under YaRN and Llama 3, an angle that makes `fast_turns` within `original_length` places is not
  // slowed, and one that makes only `slow_turns` is slowed by the whole factor.
  std::int32_t original_length = 4096;
  double fast_turns = 32, slow_turns = 1;
  double magnitude = 1;  ///< of the cosines and sines
};

/// What one RMSNorm of queries, or of keys, spans.
enum class QkNorm : std::uint8_t { none, head, all };
/// The projections of attention that have a bias.
enum class AttentionBias : std::uint8_t { none, qkv, all };

/// x + Attention(RMSNorm(x)): multi-head, grouped-query or latent (DeepSeek's MLA).
struct AttentionShape {
  /// The size of an attention layer whose heads are not known. It can be costed, but not run.
  struct Stated {
    double width = 0;
    double weights = 0;
    double cached = 0;  ///< as `cached_width`; 0 for a key and a value as wide as `width`
  };

  std::int32_t d_model = 1;
  std::int32_t heads = 1;
  std::int32_t head_width = 1;  ///< of a query and of a key
  std::int32_t kv_heads = heads;
  std::int32_t query_rank = 0;  ///< above 0, queries come through a normed latent this wide
  std::int32_t kv_rank = 0;     ///< the same for keys and values: latent attention
  std::int32_t value_width = head_width;
  /// RoPE turns the first so many of a head's elements. In latent attention that part of the key
  /// bypasses the latent, and all heads share it.
  std::int32_t rope_width = head_width;
  PositionEncoding positions = PositionEncoding::rope;
  bool causal = true;
  bool cross = false;  ///< keys and values come from the encoder's output
  bool scaled = true;  ///< scores are divided by √head_width
  std::optional<Stated> stated = {};
  Rope rope = {};
  QkNorm qk_norm = QkNorm::none;
  AttentionBias bias = AttentionBias::none;
  double scale = 0;  ///< above 0, multiplies the scores in place of what `scaled` says
  // These are costed, but not run.
  std::int32_t window = 0;       ///< the most keys that a query reads; 0 for all
  std::int32_t index_width = 0;  ///< an indexer scores every key at this width

  [[nodiscard]] bool is_latent() const { return kv_rank > 0; }
  [[nodiscard]] bool is_multi_head() const {
    return kv_heads == heads && query_rank == 0 && !is_latent();
  }
  /// Of all heads together: the mean of the scores' GEMM and the values'.
  [[nodiscard]] double width() const;
  /// Of a token's keys and values, as attention reads them.
  [[nodiscard]] double key_value_width() const;
  /// Of a token in the KV cache, where latent attention keeps only the latent.
  [[nodiscard]] double cached_width() const;
  /// In its GEMMs, and so without the norms'.
  [[nodiscard]] double gemm_weights() const;
  /// Its biases, and the weights of the norms inside it.
  [[nodiscard]] double vector_weights() const;
};

/// x + FeedForward(RMSNorm(x)): one dense network, or an MoE layer.
struct FeedForwardShape {
  std::int32_t d_model = 1;
  std::int32_t d_ff = 1;     ///< of the dense network, or of one expert
  std::int32_t experts = 0;  ///< routed; 0 for a dense network, which has no router
  std::int32_t shared_experts = 0;
  kernels::Activation activation = kernels::Activation::relu;
  bool noisy_router = false;     ///< noisy top-k, which has a second matrix
  std::int32_t latent = 0;       ///< above 0, tokens are projected to this width for routed experts
  std::int32_t shared_d_ff = 0;  ///< of one shared expert, if it is not `d_ff`; only costed
  bool shared_gate = false;      ///< the shared experts' output is weighted by sigmoid(x·w)
  std::int32_t zero_experts = 0;  ///< that return their input; the router scores them too

  [[nodiscard]] bool is_moe() const { return experts > 0; }
  [[nodiscard]] std::int32_t router_outputs() const { return experts + zero_experts; }
  /// Of the tokens that are dispatched and combined.
  [[nodiscard]] std::int32_t routed_width() const { return latent > 0 ? latent : d_model; }
  /// Of all shared experts together.
  [[nodiscard]] double shared_width() const {
    return 1.0 * shared_experts * (shared_d_ff > 0 ? shared_d_ff : d_ff);
  }
  /// Of one network.
  [[nodiscard]] double matrices() const { return static_cast<double>(inputs_of(activation) + 1); }
  /// Of the dense network, or of one routed expert.
  [[nodiscard]] double network_weights() const { return matrices() * routed_width() * d_ff; }
  /// Those that every token passes through: shared experts, and projections to and from a latent.
  [[nodiscard]] double shared_weights() const {
    return d_model * (matrices() * shared_width() + 2.0 * latent);
  }
};

struct Block {
  Side side = Side::decoder;
  std::vector<AttentionShape> attention;  ///< self-attention, then any cross-attention
  FeedForwardShape feed_forward;
};

/// T5's classes of distance between a query and a key.
struct PositionBuckets {
  std::int32_t count = 32;
  std::int32_t max_distance = 128;
};

/// The constants along the residual stream.
struct StreamScales {
  double norm_epsilon = 1e-6;
  double embedding = 1;
  double residual = 1;  ///< of each branch's output
  double logits = 0;    ///< 0 for T5's rule: 1/√d_model if the embeddings are tied, and else 1
};

/// An embedding, blocks, a norm after each side's last block, and an output projection.
struct Architecture {
  std::int32_t d_model = 1;
  std::int32_t vocabulary = 0;
  std::vector<Block> blocks = {};  ///< the encoder's, if there is one, and then the decoder's
  bool tied_embeddings = false;
  bool encoder_embedding = false;  ///< the encoder has a table of its own
  PositionBuckets buckets = {};
  StreamScales scales = {};

  [[nodiscard]] bool has_encoder() const { return blocks.front().side == Side::encoder; }
  [[nodiscard]] std::int32_t depth() const { return static_cast<std::int32_t>(blocks.size()); }
  /// The blocks of a side are those from `first` up to `end`.
  [[nodiscard]] std::int32_t first(Side side) const;
  [[nodiscard]] std::int32_t end(Side side) const;
  [[nodiscard]] std::int32_t depth(Side side) const { return end(side) - first(side); }

  [[nodiscard]] std::int32_t moe_layers() const { return moe_layers_before(depth()); }
  [[nodiscard]] std::int32_t dense_layers() const { return depth() - moe_layers(); }
  [[nodiscard]] std::int32_t attention_layers() const;
  [[nodiscard]] std::int32_t moe_layers_before(std::int32_t block) const;

  /// MoE layers and dense layers are each numbered from 0. This is the number of a block's.
  [[nodiscard]] std::int32_t layer_of(std::int32_t block) const;
  /// The inverse of that.
  [[nodiscard]] std::int32_t block_of(bool moe, std::int32_t layer) const;
  [[nodiscard]] Side side_of_moe_layer(std::int32_t layer) const {
    return blocks[block_of(true, layer)].side;
  }
};

}  // namespace switchyard
