#include "network/fluid.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <queue>

#include "core/error.h"
#include "core/interrupt.h"
#include "core/text.h"

namespace switchyard {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr double kMaxFlows = 17e6;
constexpr std::int64_t kMaxShares = 250'000'000;

/// So few flows are followed exactly, from one's end to the next's.
constexpr std::size_t kFewFlows = 400;

/// Solving again whenever one of millions of flows ends would take days. So time goes in steps, and
/// in each the flows get their max-min fair rates, none more than it needs to end within the step.
/// What those leave goes to the others at once, which makes a step of any length exact for one
/// link.
class Fluid {
 public:
  Fluid(const Network& network, std::span<const Flow> flows, std::span<const double> link_seconds)
      : arrivals_(flows.size()), capacity_(link_seconds.size()), links_(link_seconds.size()) {
    flows_.reserve(flows.size());
    for (std::size_t id = 0; id < flows.size(); ++id) {
      const auto first = static_cast<std::uint32_t>(shares_.size());
      arrivals_[id] = network.route(flows[id].from, flows[id].to, shares_);
      if (std::ssize(shares_) > kMaxShares) {
        refuse(
            "this exchange's messages cross more than {} links in all, the limit of the fluid "
            "model; use the bottleneck model, or fewer devices",
            with_commas(kMaxShares));
      }
      if (shares_.size() == first) continue;
      flows_.push_back({static_cast<double>(flows[id].amount), 0, first,
                        static_cast<std::uint32_t>(shares_.size() - first),
                        static_cast<std::uint32_t>(id)});
      for (const LinkShare& taken : route(flows_.back())) {
        capacity_[taken.link] += taken.share * flows_.back().left / link_seconds[taken.link];
      }
    }
  }

  std::vector<double> run(double tolerance) {
    double least = 0;
    for (std::size_t active = 0; !flows_.empty();) {
      check_interrupt();
      if (4 * active <= 3 * flows_.size()) list_flows();
      active = open_links();
      if (active == 0) break;
      if (active <= kFewFlows) {
        share(0, 1e-12);
        active = advance(0);
        continue;
      }
      // No flow can end later than the busiest link lets it, so errors early on weigh less.
      const double to_go = busiest_seconds();
      if (least == 0) least = tolerance * to_go / 2;
      const double step = std::min(to_go, std::max(least, 4 * tolerance * to_go));
      share(step, tolerance / 20);
      active = advance(step);
    }
    return std::move(arrivals_);
  }

 private:
  struct State {
    double left;
    double rate;
    std::uint32_t first, links;  ///< of its shares
    std::uint32_t id;
  };
  struct Link {
    double free = 0;    ///< capacity that no flow has yet
    double claims = 0;  ///< the shares of the flows whose rate is still rising
  };
  using Level = std::pair<double, std::int32_t>;  ///< a rate, and the link or flow that it fills

  [[nodiscard]] std::span<const LinkShare> route(const State& flow) const {
    return {shares_.data() + flow.first, flow.links};
  }

  /// Forgets the flows that have ended, and lists the others by link.
  void list_flows() {
    std::erase_if(flows_, [](const State& flow) { return flow.left == 0; });
    starts_.assign(links_.size() + 2, 0);
    for (const State& flow : flows_) {
      for (const LinkShare& taken : route(flow)) ++starts_[taken.link + 2];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    by_link_.resize(starts_.back());
    for (std::int32_t f = 0; f < std::ssize(flows_); ++f) {
      for (const LinkShare& taken : route(flows_[f])) by_link_[starts_[taken.link + 1]++] = f;
    }
  }

  /// Sets every flow rising, and for now puts what is left to move in `free`. Returns how many.
  std::size_t open_links() {
    std::ranges::fill(links_, Link{});
    rising_.assign(flows_.size(), false);
    unseen_.clear();
    for (std::int32_t f = 0; f < std::ssize(flows_); ++f) {
      const double left = flows_[f].left;
      if (left == 0) continue;
      rising_[f] = true;
      unseen_.push_back(f);
      for (const LinkShare& taken : route(flows_[f])) {
        links_[taken.link].free += taken.share * left;
        links_[taken.link].claims += taken.share;
      }
    }
    return unseen_.size();
  }

  [[nodiscard]] double busiest_seconds() const {
    double most = 0;
    for (std::size_t l = 0; l < links_.size(); ++l) {
      if (links_[l].claims > 0) most = std::max(most, links_[l].free / capacity_[l]);
    }
    return most;
  }

  void fix(std::int32_t f, double rate) {
    if (!rising_[f]) return;
    rising_[f] = false;
    flows_[f].rate = rate;
    for (const LinkShare& taken : route(flows_[f])) {
      links_[taken.link].free -= taken.share * rate;
      links_[taken.link].claims -= taken.share;
    }
  }

  /// Fixes the rising flows that `level` would end within the step. Returns whether there were any.
  bool fix_satisfied(double level, double step) {
    bool any = false;
    if (level > seen_up_to_) {
      // Sorting all flows by what they need would cost more than the rest, so only the next ones
      // are.
      seen_up_to_ = 1.5 * level;
      std::erase_if(unseen_, [&](std::int32_t f) {
        if (!rising_[f]) return true;
        const double need = flows_[f].left / step;
        any = any || need <= level;
        if (need <= level) {
          fix(f, need);
        } else if (need <= seen_up_to_) {
          nearly_satisfied_.emplace_back(need, f);
        }
        return need <= seen_up_to_;
      });
      std::ranges::sort(nearly_satisfied_, std::greater());
    }
    for (; !nearly_satisfied_.empty() && nearly_satisfied_.back().first <= level; any = true) {
      fix(nearly_satisfied_.back().second, nearly_satisfied_.back().first);
      nearly_satisfied_.pop_back();
    }
    return any;
  }

  /// Progressive filling. Fixing a flow never lowers the level at which a link fills, so the queue
  /// may hold old levels. One within `slack` of the truth is used as it is.
  void share(double step, double slack) {
    std::priority_queue<Level, std::vector<Level>, std::greater<>> queue;
    for (std::int32_t l = 0; l < std::ssize(links_); ++l) {
      links_[l].free = capacity_[l];
      if (links_[l].claims > 0) queue.emplace(capacity_[l] / links_[l].claims, l);
    }
    seen_up_to_ = 0;
    nearly_satisfied_.clear();
    while (!queue.empty()) {
      const auto [level, l] = queue.top();
      const Link link = links_[l];
      if (link.claims > 1e-9 && link.free > link.claims * level * (1 + slack)) {
        queue.pop();
        queue.emplace(link.free / link.claims, l);
      } else if (link.claims <= 1e-9) {
        queue.pop();
      } else if (step == 0 || !fix_satisfied(level, step)) {
        queue.pop();
        for (std::uint32_t i = starts_[l]; i < starts_[l + 1]; ++i) fix(by_link_[i], level);
      }
    }
  }

  /// Lets `step` pass, or the time until the first flow ends if that is longer. Returns the flows
  /// left.
  std::size_t advance(double step) {
    double soonest = kNever;
    for (const State& flow : flows_) {
      if (flow.left > 0) soonest = std::min(soonest, flow.left / flow.rate);
    }
    step = std::max(step, soonest);
    now_ += step;
    std::size_t active = 0;
    for (State& flow : flows_) {
      if (flow.left == 0) continue;
      const double moved = flow.rate * step;
      flow.left = flow.left > moved * (1 + 1e-9) ? flow.left - moved : 0;
      if (flow.left == 0) arrivals_[flow.id] += now_;
      active += flow.left > 0 ? 1 : 0;
    }
    return active;
  }

  double now_ = 0;
  std::vector<double> arrivals_;
  std::vector<double> capacity_;
  std::vector<LinkShare> shares_;
  std::vector<State> flows_;
  std::vector<Link> links_;
  std::vector<std::uint32_t> starts_;  ///< of each link's flows
  std::vector<std::int32_t> by_link_;
  std::vector<bool> rising_;
  std::vector<std::int32_t> unseen_;  ///< rising flows that need more than `seen_up_to_`
  std::vector<Level> nearly_satisfied_;
  double seen_up_to_ = 0;
};

}  // namespace

void check_fluid_flows(double flows) {
  if (flows <= kMaxFlows) return;
  refuse(
      "an exchange of up to {:.3g} messages is above the fluid model's limit of {:.3g}; use the "
      "bottleneck model, or fewer devices",
      flows, kMaxFlows);
}

std::vector<double> fluid_arrivals(const Network& network, std::span<const Flow> flows,
                                   std::span<const double> link_seconds, double tolerance) {
  return Fluid(network, flows, link_seconds).run(tolerance);
}

}  // namespace switchyard
