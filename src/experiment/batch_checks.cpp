#include "experiment/batch_checks.h"

#include "checkpoint/saved_model.h"
#include "config/job_sizes.h"
#include "core/error.h"
#include "experiment/checks.h"
#include "routers/registry.h"

namespace switchyard {
namespace {

void check_teacher(const Experiment& x) {
  const Settings& s = x.settings;
  const SavedModel teacher(x.inputs.at("train.teacher"));
  teacher.check_tokenizer(Corpus(x.inputs.at("batch.corpus")));
  std::ignore = teacher.domain_mask(x.domains);
  check_length(teacher.settings(), s.batch.sequence_length, x.cite("batch.sequence_length"));
  if (teacher.settings().model.kind != s.model.kind) {
    refuse("{} has model.architecture = {}; give the student the same", x.cite("train.teacher"),
           value_of(teacher.settings(), "model.architecture"));
  }
  if (teacher.file().vocabulary() != x.vocabulary) {
    refuse("{} predicts {}, and the student {}; start the student from it, with train.init",
           x.cite("train.teacher"), counted(teacher.file().vocabulary(), "token id"),
           with_commas(x.vocabulary));
  }
}

void check_pairs(const Experiment& x) {
  const Settings& s = x.settings;
  if (s.batch.domains == Mixture::one)
    refuse("{}, but pairs come from all domains alike; leave it out", x.cite("batch.domains"));
  if (s.batch.target_length > s.batch.sequence_length) {
    refuse("{}, but batch.sequence_length is only {}", x.cite("batch.target_length"),
           s.batch.sequence_length);
  }
}

void check_scheduler(const Experiment& x) {
  const Settings& s = x.settings;
  const auto needs = [&](bool holds, const char* what) {
    if (!holds) refuse("{} needs {}", x.cite("batch.scheduler"), what);
  };
  needs(!s.has_untrained_gate(),
        "documents that favour some experts; use a trace, a trained gate, or routing.source = "
        "\"fitted\"");
  needs(!s.corrupts_spans() && !x.has_pairs, "a decoder-only model on plain text");
  needs(s.workload != Workload::decode &&
            s.whole.layout.tensor * s.whole.layout.context * s.whole.layout.expert_tensor == 1,
        "whole sequences on each device: no decoding, and no tensor or context parallelism");
  needs(s.routing.source == SourceName::gate || parts_for(x.layer_spec().gate).empty(),
        "plain top-k to move a trace's tokens; for another rule, name the model in "
        "routing.checkpoint");
  if (scheduled_sequences(s) == 0) {
    refuse(
        "{} leaves a device no whole sequence; shorten batch.sequence_length, or raise "
        "batch.tokens_per_device",
        x.cite("batch.imbalance"));
  }
  const double nodes = 1.0 * s.placement.ep_size / x.topology.node_size() + 2;
  needs(nodes * s.devices * scheduled_sequences(s) <= 1 << 26,
        "at most 67 million pairs of a sequence and a node; lengthen batch.sequence_length");
}

void note_cut_pairs(Experiment& x) {
  const Settings& s = x.settings;
  const Corpus corpus(x.inputs.at("batch.corpus"));
  const std::int64_t cut = std::ranges::count_if(corpus.documents(), [&](const Document& pair) {
    return s.corrupts_spans() ? pair.input >= s.batch.sequence_length ||
                                    pair.length - pair.input >= s.batch.target_length
                              : pair.length + (x.pair_end ? 1 : 0) > s.batch.sequence_length + 1;
  });
  if (cut == 0) return;
  x.notes.push_back(fmt::format("{} of {} are too long for a sequence, and are cut",
                                with_commas(cut), counted(std::ssize(corpus.documents()), "pair")));
}

}  // namespace

void check_batches(const Experiment& x) {
  if (x.inputs.contains("train.teacher")) check_teacher(x);
  if (x.has_pairs) check_pairs(x);
  if (x.settings.schedules()) check_scheduler(x);
}

void note_batches(Experiment& x) {
  const Settings& s = x.settings;
  if (x.has_pairs && (s.has_model() || s.has_trained_gate())) {
    note_cut_pairs(x);
  } else if (x.has_pairs) {
    x.notes.emplace_back(
        "only a model reads pairs one to a sequence; here they are packed like plain text, without "
        "padding");
  }
  if (s.mode == Mode::train && s.train.teacher.empty())
    note_idle(x, {"train.teacher_share"}, "there is no train.teacher");
  if (x.inputs.contains("train.teacher"))
    x.notes.emplace_back(
        "the teacher drops no token, knows no locality, and is in no modelled time");
  for (const char* key : {"routing.checkpoint", "train.init", "train.teacher"}) {
    if (!x.inputs.contains(key)) continue;
    const SavedModel saved(x.inputs.at(key));
    const bool runs = key == std::string_view("train.teacher") ||
                      saved.settings().routing.gate.rule == s.routing.gate.rule;
    if (const auto change = saved.router_change(); change && runs) x.notes.push_back(*change);
  }
  if (!s.schedules()) return note_idle(x, {"batch.imbalance"}, "batch.scheduler is none");
  x.notes.emplace_back(
      "the scheduler knows each sequence's routing beforehand; finding that out, and moving the "
      "text, is not costed");
  if (s.batch.imbalance > 0) {
    x.notes.push_back(fmt::format(
        "a device has {} on average, and room for {}; all but its experts is costed as if it were "
        "full",
        counted(tokens_read(s), "token"), with_commas(s.batch.tokens_per_device)));
  }
  if (s.batch.imbalance > 0 && !s.capacity.dropless() && !s.capacity.pooled() &&
      s.capacity.slots == 0) {
    x.notes.push_back(fmt::format(
        "every device has the slots of the fullest, up to {:.3g} times those of a run without the "
        "scheduler; to compare drops, set capacity.slots or capacity.scope = \"expert\"",
        1.0 * s.batch.tokens_per_device / tokens_read(s)));
  }
  if (x.ep_groups_fit_nodes())
    x.notes.emplace_back(
        "every EP group lies within one node, so the scheduler only shuffles its sequences");
}

}  // namespace switchyard
