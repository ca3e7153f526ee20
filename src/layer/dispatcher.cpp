#include "layer/dispatcher.h"

#include <algorithm>
#include <tuple>

namespace switchyard {

using kernels::Matrix;

int hops_for(const Exchange& exchange, std::int32_t ranks) {
  // Rows that devices share are summed there, and the bits depend on that order.
  return ranks == 1 && exchange.format != DispatchFormat::per_device ? 0 : exchange.hops();
}

Dispatcher::Dispatcher(const ExecutionContext& exec, const LayerSpec& spec,
                       const Placement& placement, const Hosted& hosted, DispatchScratch& scratch)
    : exec_(exec),
      spec_(spec),
      scratch_(scratch),
      first_leaf_(spec.shape.experts + 1),
      hops_(hops_for(spec.exchange, exec.transport.ranks())) {
  for (std::size_t i = 0; i < hosted.experts.size(); ++i) {
    const Leaves& copies = hosted.copies[i];
    first_leaf_[index(hosted.experts[i]) + 1] = narrow<std::int32_t>(copies.end - copies.first);
    for (auto copy = static_cast<std::int32_t>(copies.first); copy < copies.end; ++copy) {
      leaf_device_.push_back(placement.copy(hosted.experts[i], copy));
    }
  }
  std::partial_sum(first_leaf_.begin(), first_leaf_.end(), first_leaf_.begin());
}

void Dispatcher::write_metadata(std::span<const Routed> devices, std::span<const float> weight) {
  std::int64_t count = 0;
  for (const Routed& routed : devices) {
    count += std::ranges::count(routed.kept.state, State::wanted);
    for (const Padding& padding : routed.plan.padding) count += padding.rows;
  }
  refit(scratch_.held, narrow<std::int32_t>(count));
  refit(assignment_, count);

  std::size_t next = 0;
  std::int32_t first_token = 0;
  std::int32_t first_choice = 0;
  for (const Routed& routed : devices) {
    const Assignments& kept = routed.kept;
    for (std::int32_t i = 0; i < kept.size(); ++i) {
      if (kept.state[i] != State::wanted) continue;
      assignment_[next] = first_choice + i;
      scratch_.held[next] = {routed.device,
                             routed.plan.destination[i],
                             kept.expert[i],
                             i / kept.width,
                             i,
                             first_token + i / kept.width,
                             weight[assignment_[next]]};
      ++next;
    }
    for (const Padding& padding : routed.plan.padding) {
      const TokenMetadata empty{
          routed.device, padding.device, padding.expert, kept.tokens, kept.size(), -1, 0};
      std::fill_n(&scratch_.held[next], padding.rows, empty);
      std::fill_n(&assignment_[next], padding.rows, -1);
      next += padding.rows;
    }
    first_token += kept.tokens;
    first_choice += kept.size();
  }
}

/// Finds each held token's next rank and the token whose row carries it, and counts both by rank.
void Dispatcher::count_hop(int hop) {
  const std::vector<TokenMetadata>& held = scratch_.held;
  const auto stop = [&](const TokenMetadata& entry, int done) {
    return spec_.exchange.stop(done, entry.source, entry.destination);
  };
  const auto same_token = [](const TokenMetadata& a, const TokenMetadata& b) {
    return a.source == b.source && a.token == b.token;
  };
  refit(scratch_.next_rank, held.size());
  refit(scratch_.carrier, held.size());
  scratch_.metadata_cursor.assign(exec_.transport.ranks(), 0);
  scratch_.row_cursor.assign(exec_.transport.ranks(), 0);
  for (std::int32_t i = 0; i < std::ssize(held); ++i) {
    const DeviceId next = stop(held[i], hop + 1);
    std::int32_t carrier = i;
    // The tickets of one row stay next to each other, since every step keeps their order.
    for (std::int32_t j = i - 1; spec_.exchange.format == DispatchFormat::per_device && j >= 0 &&
                                 same_token(held[j], held[i]);
         --j) {
      if (held[j].row == held[i].row && stop(held[j], hop + 1) == next) carrier = j;
    }
    const RankId rank = exec_.hosting.rank_of(next);
    scratch_.next_rank[i] = rank;
    scratch_.carrier[i] = carrier;
    ++scratch_.metadata_cursor[index(rank)];
    if (carrier == i) {
      ++scratch_.row_cursor[index(rank)];
      rows_moved_ += next != stop(held[i], hop) ? 1 : 0;
    }
  }
}

/// From `scratch_.new_row`, which is negative for a token that makes no row of its own.
void Dispatcher::list_children(std::int64_t held_rows, RowMap& map) {
  Buckets& by_row = scratch_.buckets;
  by_row.sort(scratch_.held.size(), held_rows,
              [&](std::size_t i) { return scratch_.new_row[i] < 0 ? -1 : scratch_.held[i].row; });
  refit(map.starts, by_row.starts().size());
  std::ranges::copy(by_row.starts(), map.starts.begin());
  refit(map.children, by_row.order().size());
  std::ranges::transform(by_row.order(), map.children.begin(),
                         [&](std::int32_t i) { return scratch_.new_row[i]; });
}

void Dispatcher::lay_out_hop(int number, std::int64_t held_rows) {
  Hop& hop = hops_[number];
  Transport& transport = exec_.transport;
  std::vector<TokenMetadata>& held = scratch_.held;
  std::vector<TokenMetadata>& posted = scratch_.posted;
  hop.metadata.open(transport, scratch_.metadata_cursor);
  hop.rows.open(transport, scratch_.row_cursor);
  std::ranges::fill(scratch_.metadata_cursor, 0);
  std::ranges::fill(scratch_.row_cursor, 0);

  refit(posted, hop.metadata.size());
  refit(hop.map.from, hop.rows.outgoing());
  refit(hop.map.position, held.size());
  refit(scratch_.new_row, held.size());
  for (std::int32_t i = 0; i < std::ssize(held); ++i) {
    const RankId rank = scratch_.next_rank[i];
    const std::int64_t position =
        hop.metadata.start_to(rank) + scratch_.metadata_cursor[index(rank)]++;
    hop.map.position[i] = static_cast<std::int32_t>(position);
    // In the all-to-all buffer, a token's row is counted from the start of the transfer.
    TokenMetadata& entry = posted[position] = held[i];
    if (scratch_.carrier[i] == i) {
      entry.row = static_cast<std::int32_t>(scratch_.row_cursor[index(rank)]++);
      scratch_.new_row[i] = static_cast<std::int32_t>(hop.rows.start_to(rank) + entry.row);
      hop.map.from[scratch_.new_row[i]] = held[i].row;
    } else {
      entry.row = posted[hop.map.position[scratch_.carrier[i]]].row;
      scratch_.new_row[i] = -1;
    }
  }
  list_children(held_rows, hop.map);

  hop.metadata.deliver(transport, posted);
  for (std::int32_t r = 0; r < transport.ranks(); ++r) {
    const RankId rank{r};
    const auto offset = static_cast<std::int32_t>(hop.rows.start_from(rank) - hop.rows.leaving());
    for (TokenMetadata& entry :
         std::span(posted).subspan(hop.metadata.start_from(rank), hop.metadata.count_from(rank))) {
      entry.row += offset;
    }
  }
  refit(held, hop.metadata.arrived());
  std::ranges::copy(std::span(posted).subspan(hop.metadata.leaving()), held.begin());
}

void Dispatcher::lay_out_experts(std::int64_t held_rows) {
  const std::vector<TokenMetadata>& held = scratch_.held;
  Buckets& by_leaf = scratch_.buckets;
  by_leaf.sort(held.size(), leaf_device_.size(), [&](std::size_t i) {
    const auto first = leaf_device_.begin() + first_leaf_[index(held[i].expert)];
    const auto end = leaf_device_.begin() + first_leaf_[index(held[i].expert) + 1];
    return std::lower_bound(first, end, held[i].destination) - leaf_device_.begin();
  });
  bounds_.assign(by_leaf.starts().begin(), by_leaf.starts().end());

  // The order of a leaf's rows is the order of its gradient's sum, so it must not show their route.
  const auto origin = [&](std::int32_t i) { return std::pair(held[i].source, held[i].order); };
  exec_.threads.for_each(std::ssize(leaf_device_), [&](std::int64_t leaf, int /*worker*/) {
    if (!std::ranges::is_sorted(by_leaf[leaf], {}, origin)) {
      std::ranges::sort(by_leaf[leaf], {}, origin);
    }
  });

  for (auto* list : {&to_experts_.from, &to_experts_.position, &scratch_.new_row}) {
    refit(*list, held.size());
  }
  refit(weights_, held.size());
  if (spec_.learning) refit(origins_, held.size());
  for (std::int32_t row = 0; row < std::ssize(held); ++row) {
    const std::int32_t i = by_leaf.order()[row];
    to_experts_.from[row] = held[i].row;
    to_experts_.position[i] = scratch_.new_row[i] = row;
    weights_[row] = held[i].weight;
    if (spec_.learning) origins_[row] = {held[i].source, held[i].order};
  }
  list_children(held_rows, to_experts_);
}

void Dispatcher::lay_out(std::span<const Routed> devices, std::span<const float> weight) {
  write_metadata(devices, weight);
  rows_moved_ = 0;
  std::int64_t held_rows = std::ssize(devices) * spec_.tokens;
  for (int hop = 0; hop < spec_.exchange.hops(); ++hop) {
    count_hop(hop);
    if (hops_.empty()) continue;
    lay_out_hop(hop, held_rows);
    held_rows = hops_[hop].rows.arrived();
  }
  lay_out_experts(held_rows);
}

void Dispatcher::to_experts(Matrix tokens, Matrix expert_rows, Charges charges) {
  charges.meter.enter(charges.permute);
  Matrix held = tokens;
  for (std::size_t hop = 0; hop < hops_.size(); ++hop) {
    AllToAllBuffer& all_to_all = hops_[hop].rows;
    const Matrix rows = scratch_.rows[hop % 2].shape(all_to_all.size(), held.columns, held.dtype);
    exec_.backend.gather_rows(held, hops_[hop].map.from, rows.slice(0, all_to_all.outgoing()));
    charges.meter.enter(charges.transfer);
    charges.meter.current().bytes +=
        all_to_all.deliver(exec_.tensor_transport, rows.data, rows.row_bytes());
    charges.meter.enter(charges.permute);
    held = rows.slice(all_to_all.leaving(), all_to_all.arrived());
  }
  exec_.backend.gather_rows(held, to_experts_.from, expert_rows);
}

void Dispatcher::from_experts(Matrix expert_rows, Matrix tokens, Charges charges) {
  charges.meter.enter(charges.permute);
  Matrix held = expert_rows;
  const RowMap* map = &to_experts_;
  for (std::size_t hop = hops_.size(); hop-- > 0;) {
    AllToAllBuffer& all_to_all = hops_[hop].rows;
    const Matrix rows = scratch_.rows[hop % 2].shape(all_to_all.size(), held.columns, held.dtype);
    exec_.backend.sum_rows(held, {map->starts, map->children},
                           rows.slice(all_to_all.leaving(), all_to_all.arrived()));
    charges.meter.enter(charges.transfer);
    charges.meter.current().bytes +=
        all_to_all.reply(exec_.tensor_transport, rows.data, rows.row_bytes());
    charges.meter.enter(charges.permute);
    held = rows;
    map = &hops_[hop].map;
  }
  exec_.backend.sum_rows(held, {map->starts, map->children}, tokens);
}

void Dispatcher::from_experts(std::span<const float> by_row, std::span<float> by_assignment) {
  std::vector<float>& held = scratch_.values;
  std::vector<float>& posted = scratch_.posted_values;
  const auto take_back = [&](const RowMap& map, std::span<const float> from) {
    refit(held, map.position.size());
    std::ranges::transform(map.position, held.begin(), [&](std::int32_t at) { return from[at]; });
  };
  take_back(to_experts_, by_row);
  for (auto hop = hops_.rbegin(); hop != hops_.rend(); ++hop) {
    refit(posted, hop->metadata.size());
    std::ranges::copy(held, posted.begin() + hop->metadata.leaving());
    hop->metadata.reply(exec_.transport, posted);
    take_back(hop->map, posted);
  }
  std::ranges::fill(by_assignment, 0.0F);
  for (std::size_t i = 0; i < held.size(); ++i) {
    if (assignment_[i] >= 0) by_assignment[assignment_[i]] = held[i];
  }
}

}  // namespace switchyard
