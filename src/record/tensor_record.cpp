#include "record/tensor_record.h"

#include "comm/all_to_all_buffer.h"
#include "core/error.h"
#include "record/trace_record.h"

namespace switchyard {
namespace {

constexpr Weights kRecorded[] = {Weights::router,    Weights::in,         Weights::out,
                                 Weights::shared_in, Weights::shared_out, Weights::latent_down,
                                 Weights::latent_up};

bool is_routed(Weights which) { return which == Weights::in || which == Weights::out; }

/// What follows "tensors/" or "tensors/grad_" in a dataset's name.
std::string name_of(Weights which) {
  if (which == Weights::router) return "router";
  if (which >= Weights::latent_down)
    return which == Weights::latent_down ? "latent_down" : "latent_up";
  const bool first = which == Weights::in || which == Weights::shared_in;
  return fmt::format("{}w_{}", is_routed(which) ? "" : "shared_", first ? "in" : "out");
}

template <class T>
void write_rows(Transport& transport, File* file, const std::string& name, std::vector<T> rows,
                std::int64_t columns) {
  gather_to_root(transport, rows, columns);
  if (file != nullptr) file->write<T>("tensors/" + name, {}, rows);
}

}  // namespace

void TensorRecord::tokens(const std::string& name, kernels::Matrix rows) const {
  std::vector<float> own(rows.rows * rows.columns);
  exec_.backend.download(rows, own.data());
  write_rows<float>(exec_.transport, file_, name, std::move(own), rows.columns);
}

void TensorRecord::choices(const Saved& saved, std::int32_t width) const {
  std::vector<ExpertId> served(saved.devices.size() * spec_.tokens * width, ExpertId::none);
  std::vector<float> weights(served.size());
  for (std::size_t d = 0; d < saved.devices.size(); ++d) {
    const Assignments& kept = saved.devices[d].kept;
    check_width(kept, width);
    for (std::int32_t i = 0; i < kept.size(); ++i) {
      const std::size_t at = (d * kept.tokens + i / kept.width) * width + i % kept.width;
      if (is_served(kept.state[i])) served[at] = ExpertId{kept.column(i)};
      weights[at] = saved.weight[saved.first_choice[d] + i];
    }
  }
  write_rows<ExpertId>(exec_.transport, file_, "expert_ids", std::move(served), width);
  write_rows<float>(exec_.transport, file_, "gate_weights", std::move(weights), width);
}

Parameter TensorRecord::parameter(Weights which) const {
  if (which == Weights::router) return router_parameter(spec_);
  if (which == Weights::latent_down) return latent_parameters(spec_).in;
  if (which == Weights::latent_up) return latent_parameters(spec_).out;
  const FeedForwardParameters both =
      is_routed(which) ? expert_parameters(spec_) : shared_parameters(spec_);
  return which == Weights::in || which == Weights::shared_in ? both.in : both.out;
}

void TensorRecord::write(const std::string& prefix, Weights which, ExpertId expert,
                         std::span<const float> values) const {
  const std::string name = prefix + name_of(which);
  const Shape64 at = is_routed(which) ? Shape64{index(expert)} : Shape64{};
  if (!name.ends_with("w_in") || inputs_of(spec_.shape.activation) == 1) {
    return file_->write(name, at, values);
  }
  // A gated network's first matrix is held as [gate | linear], and recorded as two.
  const std::size_t width = parameter(which).shape.outputs / 2;
  std::vector<float> halves[2];
  for (std::size_t i = 0; i < values.size(); ++i) halves[i / width % 2].push_back(values[i]);
  file_->write<float>(name.substr(0, name.size() - 2) + "gate", at, halves[0]);
  file_->write<float>(name, at, halves[1]);
}

void TensorRecord::weights() const {
  std::vector<float> values;
  for (const Weights which : kRecorded) {
    if (file_ == nullptr || !file_->has("tensors/" + name_of(which))) continue;
    for (std::int32_t e = 0; e < (is_routed(which) ? spec_.shape.experts : 1); ++e) {
      parameter(which).draw(spec_.seed, 0, ExpertId{e}, values);
      write("tensors/", which, ExpertId{e}, values);
    }
  }
}

void TensorRecord::gradients(std::span<const Gradient> own) const {
  for (const Weights which : kRecorded) {
    const kernels::WeightShape shape = parameter(which).shape;
    const std::int64_t size = shape.size();
    if (size == 0) continue;
    std::vector<ExpertId> experts;
    std::vector<float> values;
    values.reserve(size * std::ranges::count(own, which, &Gradient::weights));
    for (const Gradient& gradient : own) {
      if (gradient.weights != which) continue;
      experts.push_back(gradient.expert);
      values.resize(values.size() + size);
      exec_.backend.download(gradient.value, &values[values.size() - size]);
    }
    gather_to_root(exec_.transport, experts, 1);
    gather_to_root(exec_.transport, values, shape.outputs);
    for (std::size_t i = 0; i < experts.size(); ++i) {
      write("tensors/grad_", which, experts[i], std::span(values).subspan(i * size, size));
    }
  }
}

}  // namespace switchyard
