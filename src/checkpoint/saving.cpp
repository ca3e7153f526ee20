#include "checkpoint/saving.h"

#include "checkpoint/loaded_model.h"
#include "comm/all_to_all_buffer.h"
#include "config/version.h"
#include "kernels/cpu/cpu.h"

namespace switchyard {
namespace {

std::vector<CheckpointGroup> groups_of(Transformer& model, const Updater* updater,
                                       const std::vector<std::string>& domains) {
  std::vector<CheckpointGroup> groups;
  for (const WeightSet* set : model.weights()) {
    const Parameter& p = set->parameter();
    if (const auto known = std::ranges::find(groups, p.name, &CheckpointGroup::name);
        known != groups.end()) {
      ++known->layers;
      continue;
    }
    groups.push_back({std::string(p.name), 1, p.matrices, p.shape.inputs, p.shape.outputs});
    if (updater == nullptr) continue;
    for (const Moment& moment : moments_of(updater->spec().optimizer, p.shape)) {
      groups.back().states.push_back({moment.name, moment.rows, moment.columns});
    }
  }
  const std::int64_t layers = model.spec().moe_layers();
  const std::int64_t experts = model.spec().layer.shape.router_outputs();
  const RouterMemory& memory = model.layer(0).router().parts().memory();
  if (!memory.bias.empty()) groups.push_back({kBias, layers, 1, 1, experts});
  for (const auto& [name, state] : memory.states)
    groups.push_back({kPartState + name, layers, std::ssize(state), 1, std::ssize(state.front())});
  if (!model.domain_mask().empty())
    groups.push_back({kDomainMask, layers, 1, std::ssize(domains), experts, {}, domains});
  return groups;
}

/// Collective. Brings matrix_of(i), for each matrix that a rank owns, to the root's `writer`.
template <class MatrixOf>
void write_set(const ExecutionContext& exec, CheckpointWriter* writer, const WeightSet& set,
               std::string_view dataset, const MatrixOf& matrix_of, std::int64_t size) {
  std::vector<ExpertId> experts;
  std::vector<float> values;
  for (std::size_t i = 0; i < set.ids().size(); ++i) {
    if (set.owns(i)) experts.push_back(set.ids()[i]);
  }
  values.resize(experts.size() * size);
  for (std::size_t i = 0, at = 0; i < set.ids().size(); ++i) {
    if (set.owns(i)) exec.backend.download(matrix_of(i), &values[size * at++]);
  }
  gather_to_root(exec.transport, experts, 1);
  gather_to_root(exec.transport, values, size);
  for (std::size_t i = 0; i < experts.size(); ++i) {
    writer->write(set.parameter().name, dataset, set.layer(), index(experts[i]),
                  std::span(values).subspan(i * size, size));
  }
}

/// What the routers hold beside their weights.
void write_router_state(Transformer& model, CheckpointWriter& writer) {
  const std::span<const float> mask = model.domain_mask();
  const std::size_t each = mask.size() / model.spec().moe_layers();
  for (std::int32_t layer = 0; layer < model.spec().moe_layers(); ++layer) {
    const RouterMemory& memory = model.layer(layer).router().parts().memory();
    if (!memory.bias.empty()) writer.write(kBias, kValue, layer, 0, memory.bias);
    for (const auto& [name, state] : memory.states) {
      for (std::int64_t unit = 0; unit < std::ssize(state); ++unit)
        writer.write(kPartState + name, kValue, layer, unit, state[unit]);
    }
    if (each > 0) writer.write(kDomainMask, kValue, layer, 0, mask.subspan(layer * each, each));
  }
}

std::unique_ptr<CheckpointWriter> begin_checkpoint(const std::filesystem::path& path,
                                                   Transformer& model, const Updater* updater,
                                                   std::int64_t step, CheckpointLabel label) {
  label.attributes["step"] = step;
  label.attributes["vocabulary"] = std::int64_t{model.spec().architecture.vocabulary};
  return std::make_unique<CheckpointWriter>(path, groups_of(model, updater, label.domains),
                                            std::move(label.attributes), label.tokenizer,
                                            label.origin.json());
}

}  // namespace

void save_model(const std::filesystem::path& path, bool replace, Transformer& model,
                const Updater* updater, std::int64_t step, CheckpointLabel label) {
  const ExecutionContext& exec = model.exec();
  const auto writer = exec.transport.is_root()
                          ? begin_checkpoint(path, model, updater, step, std::move(label))
                          : nullptr;
  for (std::size_t s = 0; s < model.weights().size(); ++s) {
    const WeightSet& set = *model.weights()[s];
    write_set(
        exec, writer.get(), set, kValue, [&](std::size_t i) { return set.master(i); },
        set.parameter().shape.size());
    for (int m = 0; m < 2 && updater != nullptr; ++m) {
      const Moment moment = moments_of(updater->spec().optimizer, set.parameter().shape)[m];
      write_set(
          exec, writer.get(), set, moment.name,
          [&](std::size_t i) { return updater->moment(s, i, m); }, moment.rows * moment.columns);
    }
  }
  if (!writer) return;
  write_router_state(model, *writer);
  writer->commit(replace);
}

void copy_model(const SavedModel& saved, const std::filesystem::path& path, bool replace,
                const std::string& command) {
  const ModelFile& file = saved.file();
  const kernels::Threads one(1);
  const auto backend = kernels::make_cpu_backend(one);
  LoadedModel outline(saved, *backend, one,
                      {.domains = file.domains(),
                       .sequence_length = SpanRule::kLeastInput,
                       .devices = 1,
                       .only_outline = true});
  Attributes attributes = {{"experiment", to_toml(saved.settings())},
                           {"version", kBuild.version},
                           {"commit", kBuild.commit},
                           {"command", command}};
  if (file.is_bf16()) attributes[kBf16Attribute] = std::int64_t{1};
  const auto writer =
      begin_checkpoint(path, *outline, nullptr, file.step(),
                       {attributes, file.tokenizer(), file.domains(), file.origin()});
  for (const WeightSet* set : outline->weights()) {
    const Parameter& p = set->parameter();
    for (const ExpertId expert : set->ids()) {
      writer->write(p.name, kValue, set->layer(), index(expert),
                    saved.read(p.name, set->layer(), expert, p.shape.size()).by_input());
    }
  }
  write_router_state(*outline, *writer);
  writer->commit(replace);
}

}  // namespace switchyard
