#include "analysis/tracks.h"

#include <algorithm>
#include <cmath>

#include "config/unresolved.h"
#include "core/error.h"
#include "plan/phases.h"

namespace switchyard {
namespace {

class TrackWriter {
 public:
  TrackWriter(const Result& result, const Settings& s, const TrackRequest& request)
      : result_(result),
        request_(request),
        dataset_(request.measured ? "measured/seconds" : "modelled/seconds"),
        phases_(result.labels(request.measured ? "measured/phase" : "modelled/phase")),
        layers_(s.model.layers),
        all_(result.shape(dataset_).at(2)),
        group_(request.measured ? all_ : s.placement.ep_size),
        backward_(s.execute.backward),
        now_(all_) {
    for (std::int64_t i = 0; i < request.tracks; ++i)
      tracks_.push_back({fmt::format("{} {}", request.measured ? "rank" : "device", i), {}});
  }

  std::vector<Track> write() {
    for (step_ = request_.first_step; step_ < request_.first_step + request_.steps; ++step_) {
      seconds_ = result_.read_at<double>(dataset_, {step_});
      // A resumed run may have had fewer ranks than the axis.
      std::ranges::replace_if(seconds_, [](double x) { return std::isnan(x); }, 0);
      std::ranges::fill(now_, std::ranges::max(now_));
      play_step();
    }
    return std::move(tracks_);
  }

 private:
  void play_step() {
    for (std::int64_t layer = 0; layer < layers_; ++layer) play(Phase::move_experts, layer);
    for (std::int64_t layer = 0; layer < layers_; ++layer) {
      play_all(kForwardOrder, layer);
      if (!backward_) play(Phase::wait, layer);
    }
    for (std::int64_t layer = layers_; backward_ && layer-- > 0;) {
      play_all(kBackwardOrder, layer);
      if (request_.measured) finish_layer(layer);
    }
    for (std::int64_t layer = 0; layer < layers_ && backward_ && !request_.measured; ++layer)
      finish_layer(layer);
  }

  void play_all(std::span<const Phase> order, std::int64_t layer) {
    for (const Phase phase : order) {
      if (leaves_for_experts(phase)) play(permute_beside(phase), layer, 0.5);
      play(phase, layer);
      if (returns_from_experts(phase)) play(permute_beside(phase), layer, 0.5);
    }
  }

  void finish_layer(std::int64_t layer) {
    play(Phase::gradient_all_reduce, layer);
    play(Phase::wait, layer);
  }

  /// Null for a phase of the other kind of time.
  double* seconds_of(Phase phase, std::int64_t layer, std::int64_t track) {
    const std::size_t at = std::ranges::find(phases_, info(phase).name) - phases_.begin();
    return at == phases_.size() ? nullptr
                                : &seconds_.at((layer * all_ + track) * phases_.size() + at);
  }

  void add(std::int64_t track, Phase phase, std::int64_t layer, double seconds) {
    if (track < request_.tracks && seconds > 1e-12)
      tracks_[track].slices.push_back({info(phase).name, step_, layer, now_[track], seconds});
    now_[track] += seconds;
  }

  void play(Phase phase, std::int64_t layer, double share = 1) {
    if (seconds_of(phase, layer, 0) == nullptr) return;
    const std::int64_t block = phase == Phase::gradient_all_reduce ? all_ : group_;
    double latest = 0;
    for (std::int64_t track = 0; track < all_; ++track) {
      if (track % block == 0)
        latest = std::ranges::max(std::span(now_).subspan(track, std::min(block, all_ - track)));
      const double seconds = share * *seconds_of(phase, layer, track);
      double* const left = seconds_of(Phase::wait, layer, track);
      if (info(phase).collective && seconds > 0 && left != nullptr) {
        const double waited = std::min(*left, latest - now_[track]);
        *left -= waited;
        add(track, Phase::wait, layer, waited);
      }
      add(track, phase, layer, seconds);
    }
  }

  const Result& result_;
  TrackRequest request_;
  std::string dataset_;
  std::vector<std::string> phases_;
  std::int64_t layers_, all_, group_;
  bool backward_;
  std::vector<double> now_;
  std::vector<Track> tracks_;
  std::int64_t step_ = 0;
  std::vector<double> seconds_;  ///< of that step
};

}  // namespace

std::vector<Track> lay_out_tracks(const Result& result, const TrackRequest& request) {
  return TrackWriter(result, settings_of(result), request).write();
}

}  // namespace switchyard
