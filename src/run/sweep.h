#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "run/run.h"
#include "run/sweep_claim.h"

namespace switchyard {

/// One combination of a sweep's values.
struct Point {
  std::vector<Node> values;  ///< one for each axis
  std::string name;          ///< "capacity.factor=1.25,routing.top_k=2": safe as a file's name

  [[nodiscard]] UnresolvedConfig applied_to(UnresolvedConfig base) const;
  [[nodiscard]] Experiment resolve(const UnresolvedConfig& base) const;
};

/// Every combination, the last axis varying fastest.
[[nodiscard]] std::vector<Point> sweep_points(const UnresolvedConfig& unresolved);

/// Job `index` of `count` takes the points whose number is `index` mod `count`.
struct Shard {
  std::int64_t index = 0;
  std::int64_t count = 1;

  [[nodiscard]] bool has(std::int64_t point) const { return point % count == index; }
};

/// Runs a sweep's missing points, each into a file of its own.
class Sweep {
 public:
  Sweep(const Job& job, UnresolvedConfig unresolved, std::filesystem::path folder);

  [[nodiscard]] const std::vector<Point>& points() const { return points_; }
  [[nodiscard]] std::filesystem::path file(const Point& point) const;

  /// Collective. Checks the shard's points, before any runs, and returns how many have work left.
  /// A file from other settings or inputs is refused, unless `replace`. So is a folder that
  /// another sweep fills.
  std::int64_t prepare(Shard shard, bool replace);
  /// Collective. `started` is told of each point, and returns where its progress goes. A point that
  /// diverges does not stop the others and is not run again; the messages of those are returned.
  [[nodiscard]] std::vector<std::string> run(
      const std::function<Progress(const Point&, std::int64_t number)>& started);

  /// The points that `run` left to other jobs, which were writing them.
  [[nodiscard]] std::int64_t taken() const { return taken_; }

  /// Whether one of `points` belongs to this job's shard.
  [[nodiscard]] bool owns(const Point& point) const { return shard_.has(&point - points_.data()); }
  [[nodiscard]] bool replaces() const { return replace_; }
  /// On the root. Whether the point's file is of this sweep, and finished or diverged.
  [[nodiscard]] bool has_ended(const Point& point);
  [[nodiscard]] SweepClaim& claim() { return claim_; }

 private:
  enum class Status : std::uint8_t { missing, partial, finished, diverged, foreign };
  struct Found {
    Status status;
    std::string reason = {};  ///< why it diverged, or is foreign
  };

  /// Collective. A sweep that began with another shape of its preset, or another model of time,
  /// goes on with that.
  void keep_recorded_models();
  void claim_folder(const SweepTerms& terms);
  [[nodiscard]] Found inspect(const Point& point, const Experiment& experiment);
  /// Collective. Refuses a foreign file that may not be replaced.
  [[nodiscard]] Status status_of(const Point& point, const Experiment& experiment);

  const Job& job_;
  Runner runner_;
  UnresolvedConfig unresolved_;
  std::filesystem::path folder_;
  std::vector<Point> points_;
  Shard shard_;
  bool replace_ = false;
  SweepClaim claim_;
  std::vector<std::size_t> to_run_;
  std::int64_t taken_ = 0;
  std::vector<std::string> diverged_;
};

}  // namespace switchyard
