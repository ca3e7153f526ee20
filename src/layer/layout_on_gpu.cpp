#include "layer/layout_on_gpu.h"

#include <numeric>

namespace switchyard {
namespace {

kernels::Matrix as_column(kernels::Span<float> values) {
  return {reinterpret_cast<std::byte*>(values.data()), static_cast<std::int64_t>(values.size()), 1,
          kernels::Dtype::fp32};
}

/// Cuts a tensor into lists of 4-byte entries. Calls cut(take) twice, first to add up their sizes.
template <class Cut>
void carve(kernels::Tensor& tensor, const Cut& cut) {
  std::byte* memory = nullptr;
  std::int64_t used = 0;
  const auto take = [&]<class T>(kernels::Span<T>& list, std::int64_t size) {
    static_assert(sizeof(T) == sizeof(float));
    if (memory != nullptr)
      list = kernels::Span<T>::resident(reinterpret_cast<T*>(memory) + used, size);
    used += kernels::round_up(size, 64);
  };
  cut(take);
  memory = tensor.shape(std::exchange(used, 0), 1, kernels::Dtype::fp32).data;
  cut(take);
}

}  // namespace

std::unique_ptr<LayoutOnGpu> LayoutOnGpu::if_possible(const ExecutionContext& group,
                                                      const LayerSpec& spec,
                                                      const Placement& placement,
                                                      DispatchLayout& layout) {
  const std::int32_t devices = group.hosting.devices_of(RankId{group.transport.ranks() - 1}).end() -
                               index(group.hosting.devices_of(RankId::root).first);
  const bool possible =
      group.backend.planning() != nullptr && !group.pacing.host_plans &&
      devices == placement.ep_size() && !placement.has_replicas() && spec.exchange.hops() == 1 &&
      spec.exchange.format == DispatchFormat::exact && spec.shape.zero_experts == 0 &&
      (!spec.learning || spec.learning->expert_dropout == 0) &&
      // The keys of both sorts have 31 bits.
      std::in_range<std::int32_t>(std::int64_t{devices} * spec.shape.experts * group.pacing.chunks);
  return std::unique_ptr<LayoutOnGpu>(possible ? new LayoutOnGpu(group, spec, placement, layout)
                                               : nullptr);
}

LayoutOnGpu::LayoutOnGpu(const ExecutionContext& group, const LayerSpec& spec,
                         const Placement& placement, DispatchLayout& layout)
    : group_(group),
      spec_(spec),
      layout_(layout),
      chunks_(group.pacing.chunks),
      ranks_(group.transport.ranks()),
      by_choice_(group.backend),
      maps_(group.backend),
      request_(group.tensor_transport.request()) {
  const DeviceId own = group.devices().first;
  const auto rank_of = [&](std::int32_t expert) {
    return index(group.hosting.rank_of(
        placement.group_of(own)[placement.group(own).replicas(ExpertId{expert})[0]]));
  };
  std::vector<std::int32_t> leaves(ranks_);
  for (std::int32_t e = 0; e < spec.shape.experts; ++e) target_.push_back(leaves[rank_of(e)]++);
  most_leaves_ = std::ranges::max(leaves);
  for (std::int32_t e = 0; e < spec.shape.experts; ++e)
    target_[e] += rank_of(e) * static_cast<std::int32_t>(most_leaves_);
}

void LayoutOnGpu::sort(const Capacity& capacity, std::span<const Routed> devices) {
  const std::size_t each = std::size_t(spec_.tokens) * spec_.gate.top_k;
  const auto choices = narrow<std::int32_t>(devices.size() * each);
  // A lone device's lists serve as they are.
  const bool joins = devices.size() > 1;
  experts_.resize(joins ? choices : 0);
  scores_.resize(joins ? choices : 0);
  for (std::size_t d = 0; d < devices.size(); ++d) {
    const Assignments& asked = devices[d].asked;
    if (asked.expert.size() != each)
      throw Error(Cause::failure,
                  "tokens have other than top_k choices; this is a fault in switchyard");
    if (!joins) break;
    std::memcpy(&experts_[d * each], asked.expert.data(), each * sizeof(ExpertId));
    std::ranges::copy(asked.score, &scores_[d * each]);
  }
  const Assignments& first = devices.front().asked;
  const auto* const experts =
      joins ? experts_.data() : reinterpret_cast<const std::int32_t*>(first.expert.data());
  carve(by_choice_, [&](const auto& take) {
    take(sorted_.order, choices);
    take(sorted_.weight, choices);
    take(row_of_choice_, choices);
    take(token_starts_, choices / spec_.gate.top_k + 1);
  });
  const Weighting weighting = spec_.gate.weighting;
  const auto targets = static_cast<std::int64_t>(ranks_ * most_leaves_);
  starts_.resize(chunks_ * targets + 1);
  group_.backend.planning()->sort_choices(
      {{experts, devices.size() * each},
       joins ? scores_ : first.score,
       spec_.tokens,
       spec_.gate.top_k,
       slots_for(capacity, spec_.tokens, spec_.shape.router_outputs(), spec_.gate.top_k),
       capacity.priority == Priority::choice,
       weighting.normalize == Normalize::before  ? kernels::ScoreTotal::asked
       : weighting.normalize == Normalize::after ? kernels::ScoreTotal::kept
                                                 : kernels::ScoreTotal::none,
       static_cast<float>(weighting.scale),
       target_,
       targets,
       static_cast<std::int64_t>(chunks_)},
      sorted_, starts_);
}

void LayoutOnGpu::trade_counts() {
  to_.resize(starts_.size() - 1);
  from_.resize(to_.size());
  for (std::size_t key = 0; key < to_.size(); ++key) {
    const std::size_t block = key / most_leaves_;
    to_[at(block % ranks_, block / ranks_, key % most_leaves_)] = starts_[key + 1] - starts_[key];
  }
  group_.transport.all_to_all(to_, from_);

  rows_to_.assign(ranks_ * chunks_, 0);
  rows_from_.assign(ranks_ * chunks_, 0);
  for (std::size_t i = 0; i < to_.size(); ++i) {
    rows_to_[i / most_leaves_] += to_[i];
    rows_from_[i / most_leaves_] += from_[i];
  }
  for (DispatchLayout::Hop& hop : layout_.hops)
    hop.open(group_.transport.rank(), rows_to_, rows_from_, 0);

  row_starts_.assign(1, 0);
  for (std::size_t chunk = 0; chunk < chunks_; ++chunk) {
    for (std::size_t leaf = 0; leaf + 1 < layout_.bounds.size(); ++leaf) {
      std::int64_t end = row_starts_.back();
      for (std::size_t rank = 0; rank < ranks_; ++rank) end += from_[at(rank, chunk, leaf)];
      row_starts_.push_back(narrow<std::int32_t>(end));
    }
  }
  layout_.set_bounds(row_starts_);
}

void LayoutOnGpu::allocate_maps() {
  const bool lone = layout_.hops.empty();
  const std::int64_t expert_rows = layout_.rows();
  const std::int64_t rows = lone ? expert_rows : layout_.hops[0].first_row.back();
  carve(maps_, [&](const auto& take) {
    take(row_of_place_, starts_.back());
    take(token_of_row_, rows);
    take(values_, rows);
    take(by_row_, expert_rows);
    take(unchunked_, spec_.backward && chunks_ > 1 ? expert_rows : 0);
    if (lone) return;
    take(row_of_expert_row_, expert_rows);
    take(weights_, expert_rows);
    take(expert_row_of_row_, rows);
    take(counting_, rows + 1);
  });
  const RowMap from_tokens{token_of_row_, {token_starts_, row_of_choice_}};
  layout_.unchunked = unchunked_;
  layout_.weights = lone ? values_ : weights_;
  layout_.to_experts =
      lone ? from_tokens : RowMap{row_of_expert_row_, {counting_, expert_row_of_row_}};
  if (!lone) layout_.hops[0].map = from_tokens;
}

void LayoutOnGpu::list_runs() {
  runs_.clear();
  const auto add = [&](kernels::Span<std::int32_t> list, std::int64_t first, std::int64_t count,
                       std::int64_t value, std::int32_t step = 1) {
    if (count == 0 || list.empty()) return;
    runs_.push_back({list.data() + first, static_cast<std::int32_t>(count),
                     static_cast<std::int32_t>(value), step});
  };
  add(token_starts_, 0, std::ssize(token_starts_), 0, spec_.gate.top_k);
  add(counting_, 0, std::ssize(counting_), 0);
  const DispatchLayout::Hop* const hop = layout_.hops.empty() ? nullptr : layout_.hops.data();
  if (hop == nullptr) add(row_of_place_, 0, starts_.back(), 0);

  // A rank's rows arrive ordered by leaf. Those of one leaf are put in the order of the ranks.
  std::vector<std::int32_t> next_in_chunk = row_starts_;
  std::vector<std::int64_t> next_in_all = layout_.bounds;
  const std::size_t leaves = layout_.bounds.size() - 1;
  for (std::size_t rank = 0; rank < ranks_; ++rank) {
    for (std::size_t chunk = 0; chunk < chunks_; ++chunk) {
      std::int64_t row = 0;
      if (hop != nullptr) {
        add(row_of_place_, starts_[(chunk * ranks_ + rank) * most_leaves_],
            rows_to_[rank * chunks_ + chunk],
            hop->first_row[chunk] + hop->chunks[chunk].start_to(RankId(rank)));
        row = hop->first_row[chunk] + hop->chunks[chunk].start_from(RankId(rank));
      }
      for (std::size_t leaf = 0; leaf < leaves; ++leaf) {
        const std::int64_t count = from_[at(rank, chunk, leaf)];
        std::int32_t& expert_row = next_in_chunk[chunk * leaves + leaf];
        add(row_of_expert_row_, expert_row, count, row);
        add(expert_row_of_row_, row, count, expert_row);
        add(unchunked_, next_in_all[leaf], count, expert_row);
        row += count;
        expert_row += static_cast<std::int32_t>(count);
        next_in_all[leaf] += count;
      }
    }
  }
}

void LayoutOnGpu::start_trade(bool to_experts, Notices notices) {
  DispatchLayout::Hop& hop = layout_.hops[0];
  sends_.clear();
  receives_.clear();
  for (std::size_t chunk = 0; chunk < chunks_; ++chunk) {
    std::byte* const first = as_column(values_).row(hop.first_row[chunk]);
    const TransferList own = to_experts ? hop.chunks[chunk].delivery(first, sizeof(float))
                                        : hop.chunks[chunk].replies(first, sizeof(float));
    sends_.insert(sends_.end(), own.sends.begin(), own.sends.end());
    receives_.insert(receives_.end(), own.receives.begin(), own.receives.end());
  }
  request_->start({sends_, receives_, sizeof(float), notices});
}

void LayoutOnGpu::lay_out(const Capacity& capacity, std::span<const Routed> devices) {
  sort(capacity, devices);
  trade_counts();
  allocate_maps();
  list_runs();
  kernels::Planning& planning = *group_.backend.planning();
  planning.fill_runs(runs_);
  planning.map_choices(sorted_, spec_.gate.top_k,
                       {row_of_place_, token_of_row_, values_, row_of_choice_});
  if (layout_.hops.empty()) return;
  start_trade(true, Notices::none);
  request_->wait();
  group_.backend.gather_rows(as_column(values_), row_of_expert_row_, as_column(weights_));
}

void LayoutOnGpu::check(Pass pass, std::span<const Routed> devices) {
  std::vector<std::int64_t> missing(ranks_ * most_leaves_);
  layout_.rows_moved = 0;
  for (const Routed& routed : devices) {
    for (const Served& served : routed.plan.served)
      missing[target_[index(served.expert)]] += served.count;
    for (const Message& message : routed.plan.deliveries)
      layout_.rows_moved += message.to != message.from ? message.rows : 0;
  }
  for (std::size_t key = 0; key + 1 < starts_.size(); ++key)
    missing[key % missing.size()] -= starts_[key + 1] - starts_[key];
  if (std::ranges::count(missing, 0) == std::ssize(missing)) return;
  throw Error(Cause::failure, "step " + std::to_string(pass.step) + ", layer " +
                                  std::to_string(pass.layer) +
                                  ": the GPU kept other tokens than the host's plan has; this is a "
                                  "fault in switchyard");
}

void LayoutOnGpu::from_experts(std::span<float> by_assignment, Meter* meter) {
  kernels::Backend& backend = group_.backend;
  for (std::size_t chunk = 0; chunk < chunks_ && !layout_.hops.empty(); ++chunk) {
    const RowRange arrived = layout_.hops[0].arrived(static_cast<std::int32_t>(chunk));
    backend.gather_rows(as_column(by_row_), arrived.of(expert_row_of_row_),
                        arrived.of(as_column(values_)));
  }
  if (!layout_.hops.empty()) {
    start_trade(false, meter != nullptr ? Notices::sent : Notices::none);
    if (meter == nullptr) {
      request_->wait();
    } else {
      meter->await(*request_, Phase::backward_route);
      meter->enter(Phase::backward_route);
    }
  }
  // The choices' own weights have served.
  const kernels::Matrix returned = as_column(sorted_.weight);
  backend.gather_rows(as_column(layout_.hops.empty() ? by_row_ : values_), row_of_choice_,
                      returned);
  backend.download(returned, by_assignment.data());
}

}  // namespace switchyard
