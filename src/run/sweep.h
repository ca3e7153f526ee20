#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "run/run.h"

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
};

/// Runs a sweep's missing points, each into a file of its own.
class Sweep {
 public:
  Sweep(const Job& job, UnresolvedConfig unresolved, std::filesystem::path folder);

  [[nodiscard]] const std::vector<Point>& points() const { return points_; }
  [[nodiscard]] std::filesystem::path file(const Point& point) const;

  /// Collective. Checks the shard's points, before any runs, and returns how many have work left.
  /// A file from other settings or inputs is refused, unless `replace`.
  std::int64_t prepare(Shard shard, bool replace);
  /// Collective. `started` is told of each point, and returns where its progress goes. A point that
  /// diverges does not stop the others and is not run again; the messages of those are returned.
  [[nodiscard]] std::vector<std::string> run(
      const std::function<Progress(const Point&, std::int64_t number)>& started);

  /// The points that `run` left to other jobs, which were writing them.
  [[nodiscard]] std::int64_t taken() const { return taken_; }

  /// On the root: the files of all points, of any shard, that are of this sweep, and finished or
  /// diverged.
  [[nodiscard]] std::vector<std::filesystem::path> ended();

 private:
  enum class Status : std::uint8_t { missing, partial, finished, diverged, foreign };
  struct Found {
    Status status;
    std::string reason = {};  ///< why it diverged, or is foreign
  };

  /// Collective. A sweep that began when its preset gave another shape goes on with that shape.
  void keep_recorded_shape();
  [[nodiscard]] Found inspect(const Point& point, const Experiment& experiment);
  /// Collective. Refuses a foreign file that may not be replaced.
  [[nodiscard]] Status status_of(const Point& point, const Experiment& experiment);

  const Job& job_;
  Runner runner_;
  UnresolvedConfig unresolved_;
  std::filesystem::path folder_;
  std::vector<Point> points_;
  bool replace_ = false;
  std::vector<std::size_t> to_run_;
  std::int64_t taken_ = 0;
  std::vector<std::string> diverged_;
};

}  // namespace switchyard
