#pragma once

#include <array>
#include <span>
#include <vector>

#include "comm/all_to_all_buffer.h"
#include "core/reuse.h"
#include "layer/hosted.h"
#include "layer/meter.h"
#include "plan/plan.h"

namespace switchyard {

/// What a routed token is for. It travels ahead of the token's row, and says where that goes next.
struct TokenMetadata {
  DeviceId source;
  DeviceId destination;
  ExpertId expert;
  std::int32_t token;  ///< on its source; beyond those for padding
  std::int32_t order;  ///< token·width + choice
  std::int32_t row;    ///< among the rows that its holder has; negative for zeros
  float weight;
};

/// Whose choice an expert's row is.
struct Origin {
  DeviceId source;
  std::int32_t order;  ///< as in its metadata
};

/// Memory that the dispatchers of all layers share.
struct DispatchScratch {
  explicit DispatchScratch(kernels::Backend& backend)
      : rows{kernels::Tensor(backend), kernels::Tensor(backend)} {}

  std::array<kernels::Tensor, 2> rows;  ///< phases use them in turn
  std::vector<TokenMetadata> held, posted;
  std::vector<RankId> next_rank;
  std::vector<std::int32_t> carrier;
  std::vector<std::int64_t> metadata_cursor, row_cursor;
  std::vector<std::int32_t> new_row;
  std::vector<float> values, posted_values;
  Buckets buckets;
};

/// How often rows are copied for the post. A lone rank copies them straight to their experts.
[[nodiscard]] int hops_for(const Exchange& exchange, std::int32_t ranks);

/// Carries out the plans of a rank's devices. One layout serves all four exchanges of a layer:
/// `to_experts` copies rows along it, and `from_experts` sums them back.
class Dispatcher {
 public:
  Dispatcher(const ExecutionContext& exec, const LayerSpec& spec, const Placement& placement,
             const Hosted& hosted, DispatchScratch& scratch);

  /// Collective, as are the three below. `weight` is [device, token, choice].
  void lay_out(std::span<const Routed> devices, std::span<const float> weight);

  /// The phases to charge: transfers between ranks, and copying within the rank.
  struct Charges {
    Meter& meter;
    Phase transfer;
    Phase permute = permute_beside(transfer);
  };
  void to_experts(kernels::Matrix tokens, kernels::Matrix expert_rows, Charges charges);
  void from_experts(kernels::Matrix expert_rows, kernels::Matrix tokens, Charges charges);
  /// Returns a number for each expert row to its assignment; those that were not sent get 0.
  void from_experts(std::span<const float> by_row, std::span<float> by_assignment);

  /// Expert rows are ordered by expert, then by device, source and token.
  [[nodiscard]] std::int64_t rows() const { return bounds_.back(); }
  [[nodiscard]] std::span<const std::int64_t> bounds() const { return bounds_; }
  [[nodiscard]] std::span<const float> weights() const { return weights_; }
  /// Kept only where the layer learns.
  [[nodiscard]] std::span<const Origin> origins() const { return origins_; }
  /// Rows that this rank's devices pass to other devices, here or elsewhere, in one dispatch.
  [[nodiscard]] std::int64_t rows_moved() const { return rows_moved_; }

 private:
  /// New rows made from held ones.
  struct RowMap {
    std::vector<std::int32_t> from;      ///< for each new row, the held row that it copies
    std::vector<std::int32_t> children;  ///< the new rows of each held row, in choice order
    std::vector<std::int32_t> starts;    ///< of each held row's children
    std::vector<std::int32_t> position;  ///< where each held token's metadata went
  };
  struct Hop {
    RowMap map;
    AllToAllBuffer metadata, rows;
  };

  void write_metadata(std::span<const Routed> devices, std::span<const float> weight);
  void count_hop(int hop);
  void lay_out_hop(int hop, std::int64_t held_rows);
  void lay_out_experts(std::int64_t held_rows);
  void list_children(std::int64_t held_rows, RowMap& map);

  const ExecutionContext& exec_;
  LayerSpec spec_;
  DispatchScratch& scratch_;
  std::vector<std::int32_t> first_leaf_;  ///< by expert, into `leaf_device_`
  std::vector<DeviceId> leaf_device_;
  std::vector<Hop> hops_;
  RowMap to_experts_;
  std::vector<std::int32_t> assignment_;  ///< of each routed token; negative for padding
  std::vector<std::int64_t> bounds_;
  std::vector<float> weights_;
  std::vector<Origin> origins_;
  std::int64_t rows_moved_ = 0;
};

}  // namespace switchyard
