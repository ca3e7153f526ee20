#pragma once

// Where what a preset, a config, a trace or a checkpoint brings must give way. Each says so in a
// note, and leaves alone what the user gave.

#include "experiment/experiment.h"

namespace switchyard {

/// To sizes and a topology that it does not fit.
void drop_unfitting_settings(Experiment& x);

/// To a result that is repeated or resumed, from a release that did not bring it.
class RecordedSettings {
 public:
  /// Without any, nothing gives way.
  explicit RecordedSettings(std::optional<Settings> recorded);

  /// None if the result left that setting unset.
  [[nodiscard]] std::optional<Node> instead_of(const Node& inherited);
  /// Does the same for a checkpoint's load balancing, and writes the note.
  void finish(Experiment& x);

 private:
  std::optional<Settings> recorded_;
  std::vector<std::string> others_;
};

}  // namespace switchyard
