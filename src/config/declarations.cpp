// Every setting, declared once. Defaults are those of `Settings`, unless a fourth entry says what
// they are derived from; experiment.cpp derives them.

#include <algorithm>
#include <limits>

#include "config/codecs.h"
#include "core/error.h"
#include "routing/assignments.h"
#include "topology/topology.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a member's name
#define FIELD(member) [](auto& settings) -> auto& { return settings.member; }

namespace switchyard {
namespace {

using namespace codecs;

constexpr std::int64_t kMaxSteps = 10'000'000;
constexpr std::int64_t kMaxTokens = 1 << 22;
constexpr double kMaxFactor = 65536;

template <class Field>
Setting::Codec capacity_factor(Field field) {
  const auto parse = [](const Node& node) -> std::optional<double> {
    if (node.is<std::string>() && folded(node.text()) == "dropless") return std::nullopt;
    const bool numeric = node.is<double>() || node.is<std::int64_t>();
    const double most = std::numeric_limits<double>::infinity();
    if (!numeric || node.number(-most, most) <= 0) {
      refuse("{} must be a number above 0, or \"dropless\" for no limit, not {}", node.subject(),
             node.toml());
    }
    return node.number(0, kMaxFactor);
  };
  return codec("above 0, to 65536; or dropless", field, parse, [](std::optional<double> factor) {
    return factor ? Setting::Value(*factor) : Setting::Value(std::string("dropless"));
  });
}

Setting::Codec delay() {
  const auto parse = [](const Node& node) {
    const Seconds time = parse_time(node.bare(), node.subject());
    if (time.count() > 10) refuse("{} must be at most 10 s, not {}", node.subject(), node.bare());
    return time;
  };
  return codec("a time, such as \"20 ms\", to 10 s", FIELD(execute.delay), parse,
               [](Seconds time) { return fmt::format("{} s", time.count()); });
}

using Steps = std::vector<std::int64_t>;

Steps read_steps(const Node& node) {
  Steps steps;
  for (const Node& step : node.is<std::int64_t>() ? std::vector{node} : node.list()) {
    steps.push_back(step.integer(0, kMaxSteps - 1));
  }
  std::ranges::sort(steps);
  steps.erase(std::unique(steps.begin(), steps.end()), steps.end());
  return steps;
}

Setting::Value listed(const Steps& steps) {
  Node::List list;
  for (const std::int64_t step : steps) list.items.push_back({step});
  return list;
}

std::optional<Steps> read_steps_or_all(const Node& node) {
  if (node.is<std::string>() && folded(node.text()) == "all") return std::nullopt;
  return read_steps(node);
}

Setting::Codec jitter_steps() {
  return codec("a list of steps; or all", FIELD(cost.random_delay.steps), read_steps_or_all,
               [](const std::optional<Steps>& steps) {
                 return steps ? listed(*steps) : Setting::Value(std::string("all"));
               });
}

Straggler read_straggler(const Node& table) {
  table.allow_only(std::vector<std::string>{"device", "slowdown", "tier", "steps"});
  Straggler straggler{
      static_cast<std::int32_t>(table.require("device", "device = 3").integer(0, kMaxDevices - 1)),
      table.require("slowdown", "slowdown = 2.0").number(1, 1e6)};
  if (const Node* tier = table.find("tier")) straggler.tier = tier->text();
  if (const Node* steps = table.find("steps")) straggler.steps = read_steps_or_all(*steps);
  return straggler;
}

Setting::Codec stragglers() {
  const auto parse = [](const Node& node) {
    std::vector<Straggler> all;
    for (const Node& table : node.is<Node::Table>() ? std::vector{node} : node.list()) {
      all.push_back(read_straggler(table));
    }
    return all;
  };
  const auto print = [](const std::vector<Straggler>& all) {
    Node::List list;
    for (const Straggler& one : all) {
      Node::Table table{
          {{std::int64_t{one.device}, "stragglers.device"}, {one.slowdown, "stragglers.slowdown"}}};
      if (!one.tier.empty()) table.entries.push_back({one.tier, "stragglers.tier"});
      if (one.steps) table.entries.push_back({listed(*one.steps), "stragglers.steps"});
      list.items.push_back({table, "stragglers"});
    }
    return list;
  };
  return codec("tables with device, slowdown (from 1), and optionally tier and steps",
               FIELD(stragglers), parse, print);
}

std::vector<Setting> declare() {
  const std::vector<std::string> precisions = {"fp32", "bf16", "fp8"};
  // clang-format off
  return {
    {"mode", choice(FIELD(mode), {"plan", "execute", "train", "infer"}),
     "`plan` routes, admits and counts; `execute` also runs the layers on real tensors; `train` puts them in a language model; `infer` runs a saved one, forward."},
    {"seed", integer(FIELD(seed), 0, std::numeric_limits<std::int64_t>::max()),
     "Decides the weights, the batches and every other random choice."},
    {"steps", integer(FIELD(steps), 1, kMaxSteps), "Batches to run; in training, updates."},
    {"topology", path(FIELD(topology), "a shipped name, or a path"),
     "The machine under study.", "required"},
    {"devices", integer(FIELD(devices), 1, kMaxDevices),
     "Uses the first so many devices of the topology; of a torus, a compact slice.", "all"},
    {"stragglers", stragglers(),
     "Modelled: all of a device's compute is slower or, with a tier's name, its links there."},

    {"model.preset", text(FIELD(model.preset), "a shipped name"),
     "Fills `[model]`, `[whole]` and the gate's rule; keys that are given override it."},
    {"model.config", path(FIELD(model.config)), "The same from a Hugging Face `config.json`, or its folder."},
    {"model.d_model", integer(FIELD(model.d_model), 1, kMaxWidth),
     "Width of a token, as traffic is counted."},
    {"model.d_ff", integer(FIELD(model.d_ff), 1, kMaxWidth), "Hidden width of an expert."},
    {"model.experts", integer(FIELD(model.experts), 1, kMaxExperts), "Routed experts of a layer. With 1, the layer is dense."},
    {"model.shared_experts", integer(FIELD(model.shared_experts), 0, 64),
     "Experts that every token meets, on its own device."},
    {"model.layers", integer(FIELD(model.layers), 1, 4096), "MoE layers. In T5 they follow from its blocks, if those are given."},
    {"model.activation", choice(FIELD(model.activation), {"relu", "geglu", "swiglu"}),
     "The experts' activation."},
    {"model.precision", choice(FIELD(model.precision), precisions),
     "The element that traffic and compute are counted in."},
    {"model.architecture", choice(FIELD(model.architecture), {"decoder", "t5"}),
     "The language model: a decoder alone, or T5's encoder and decoder on corrupted spans."},
    {"model.heads", count(FIELD(model.heads), kMaxWidth), "Its attention heads.",
     "the most that divide the width and are each 32 or more wide"},
    {"model.head_width", count(FIELD(model.head_width), kMaxWidth), "The width of each.", "execute.d_model / model.heads"},
    {"model.moe_every", integer(FIELD(model.moe_every), 1, 4096),
     "One of each so many of its blocks has the experts: in a decoder alone the last, and in T5 the second."},
    {"model.dense_d_ff", count(FIELD(model.dense_d_ff), kMaxWidth), "Hidden width of its other blocks.", "execute.d_ff"},
    {"model.encoder_blocks", count(FIELD(model.encoder_blocks), 2048), "Blocks of T5's encoder.",
     "model.decoder_blocks; or as many as give half of model.layers"},
    {"model.decoder_blocks", count(FIELD(model.decoder_blocks), 2048), "Blocks of its decoder.", "model.encoder_blocks"},
    {"model.decoder_moe_every", count(FIELD(model.decoder_moe_every), 4096), "`model.moe_every` for that decoder.", "model.moe_every"},
    {"model.position_buckets", integer(FIELD(model.buckets.count), 4, 1024), "T5's classes of distance, each with a bias for each head."},
    {"model.position_distance", integer(FIELD(model.buckets.max_distance), 3, 65536), "All distances from this on share a class."},
    {"model.encoder_embedding", flag(FIELD(model.encoder_embedding)), "Gives T5's encoder an embedding of its own."},
    {"model.start_token", integer(FIELD(model.start_token), 0, 1 << 24), "The id that T5's decoder reads first.",
     "the tokenizer's padding, or else its start of a text"},
    {"model.end_token", integer(FIELD(model.end_token), 0, 1 << 24), "The id that ends its input and its output.", "the tokenizer's end of a text"},

    {"execute.d_model", integer(FIELD(execute.d_model), 1, kMaxWidth),
     "Width of the tensors that really move.", "model.d_model"},
    {"execute.d_ff", integer(FIELD(execute.d_ff), 1, kMaxWidth),
     "Hidden width of the experts that really run.", "model.d_ff"},
    {"execute.precision", choice(FIELD(execute.precision), {"fp32", "bf16"}),
     "How activations and expert weights are stored."},
    {"execute.router_precision", choice(FIELD(execute.router_precision), {"fp32", "bf16"}),
     "How the router's weights, logits and scores are stored."},
    {"execute.backend", choice(FIELD(execute.backend), {"cpu", "cuda"}),
     "Where the tensors are computed. With cuda each rank takes a GPU, and rows go through NCCL."},
    {"execute.backward", flag(FIELD(execute.backward)), "Also runs the backward pass, and in every mode costs it. Training always has one."},
    {"execute.warmup_steps", integer(FIELD(execute.warmup_steps), 0, kMaxSteps),
     "First steps that `show` leaves out of its timings. They are recorded like any other."},
    {"execute.delay", delay(),
     "Makes a real straggler: one rank sleeps this long in the expert phase of every layer."},
    {"execute.delay_rank", integer(FIELD(execute.delay_rank), 0, kMaxDevices - 1),
     "The rank that `execute.delay` delays."},

    {"batch.tokens_per_device", integer(FIELD(batch.tokens_per_device), 1, kMaxTokens),
     "Tokens of each device in each step."},
    {"batch.corpus", path(FIELD(batch.corpus)),
     "Text, from `switchyard corpus`. Without it, tokens are seeded random activations."},
    {"batch.sequence_length", integer(FIELD(batch.sequence_length), 1, kMaxTokens),
     "Tokens of a sequence: what attention spans, and a document of the `domains` sampler. Divides `batch.tokens_per_device`.",
     "batch.tokens_per_device; its largest divisor up to a checkpoint's, or in T5 to 512"},
    {"batch.domains", choice(FIELD(batch.domains), {"mixed", "one"}),
     "Whether a device's sequences come from any of the corpus's domains, or all from one."},
    {"batch.noise_density", number(FIELD(batch.spans.density), 0.001, 0.5), "The share of T5's text that is cut out."},
    {"batch.mean_span", number(FIELD(batch.spans.mean_length), 1, 1e6), "The mean length of the spans that are."},

    {"routing.source", choice(FIELD(routing.source), {"gate", "uniform", "zipf", "domains", "trace", "custom"}),
     "What picks the experts."},
    {"routing.top_k", integer(FIELD(routing.gate.top_k), 1, kMaxTopK), "Experts a token chooses."},
    {"routing.score", choice(FIELD(routing.gate.score), {"softmax", "sigmoid"}),
     "How the gate's logits become scores."},
    {"routing.normalize", choice(FIELD(routing.gate.weighting.normalize), {"none", "before", "after"}),
     "Makes a token's weights sum to 1, before or after drops."},
    {"routing.scale", number(FIELD(routing.gate.weighting.scale), 0, 1000),
     "Multiplies every weight."},
    {"routing.weight_on", choice(FIELD(routing.gate.weight_on), {"output", "input"}),
     "Whether a weight scales the expert's output or its input."},
    {"routing.expert_groups", integer(FIELD(routing.gate.expert_groups), 1, kMaxExperts),
     "Group-limited routing: equal blocks of experts, ranked by their best scores."},
    {"routing.groups_kept", integer(FIELD(routing.gate.groups_kept), 1, kMaxExperts),
     "The best groups, from which a token chooses.", "routing.expert_groups"},
    {"routing.group_score", choice(FIELD(routing.gate.group_score), {"two-best", "best"}),
     "What ranks a group: the sum of its two best scores (DeepSeek-V3), or its best (V2)."},
    {"routing.second_threshold", number(FIELD(routing.gate.second_threshold), 0, 1000),
     "Random second expert: asks for it with probability min(1, its share / this). 0 is off."},
    {"routing.reroute_rounds", integer(FIELD(routing.gate.reroute_rounds), 0, 16),
     "Times that a dropped choice tries the token's next-best expert. Switch uses 4."},
    {"routing.exponent", number(FIELD(routing.exponent), 0, 16),
     "Skew of the `zipf` and `domains` samplers."},
    {"routing.domains", integer(FIELD(routing.domains), 1, 256), "Domains of the `domains` sampler."},
    {"routing.trace", path(FIELD(routing.trace)), "The trace of `source = \"trace\"`."},
    {"routing.custom", text(FIELD(routing.custom), "a name"), "The gate of `source = \"custom\"`, which a program built on the library has added."},
    {"routing.repeat", flag(FIELD(routing.repeat)), "Starts a trace again when it runs out."},
    {"routing.resample", flag(FIELD(routing.resample)), "Fills each device's batch with documents drawn at random from the trace."},
    {"routing.checkpoint", path(FIELD(routing.checkpoint)), "A checkpoint or a Hugging Face folder: the model of `infer`, or the gate of `plan` and `execute`."},
    {"routing.jitter", number(FIELD(routing.gate.jitter), 0, 1),
     "In training, the router's input is multiplied by U(1 − this, 1 + this). Switch uses 0.01."},
    {"routing.noisy", flag(FIELD(routing.gate.noisy)), "In training, logits get normal noise of a learnt spread."},
    {"routing.pool", integer_or(FIELD(routing.gate.pool.size), kMaxExperts, {"none", "random"}, {0, DocumentPool::kRandom}),
     "EMO: in training, a document chooses among so many experts; `random` draws from top_k to all."},
    {"routing.domain_steps", integer_or(FIELD(routing.domain_steps), kMaxSteps, {"all"}, {kMaxSteps + 1}),
     "For the first so many steps of training, a document may use only its domain's experts."},

    {"capacity.factor", capacity_factor(FIELD(capacity.factor)), "Slots, as a multiple of an even share."},
    {"capacity.eval_factor", capacity_factor(FIELD(eval_factor)), "The factor of a training run's validation."},
    {"capacity.rule", choice(FIELD(capacity.rule), {"standard", "switch", "deepspeed", "tutel", "fairseq"}),
     "The formula from factor to slots."},
    {"capacity.scope", choice(FIELD(capacity.scope), {"source", "expert", "device"}),
     "Who shares a pool of slots."},
    {"capacity.priority", choice(FIELD(capacity.priority), {"choice", "token", "weight", "batch", "random"}),
     "Which of a device's assignments are served first."},
    {"capacity.slots", integer(FIELD(capacity.slots), 0, 1 << 30),
     "An expert's slots outright, in place of the rule. 0 is off."},
    {"capacity.group_tokens", integer(FIELD(capacity.group_tokens), 0, kMaxTokens),
     "Gives each so many of a device's tokens slots of their own. 0 is all of them."},

    {"placement.policy", choice(FIELD(placement.policy), {"contiguous", "round-robin", "random", "file", "optimized"}),
     "How experts are put on a group's devices."},
    {"placement.group_size", integer(FIELD(placement.ep_size), 1, kMaxDevices),
     "Consecutive devices that together hold every expert.",
     "the largest divisor of devices up to model.experts; a placement file's devices, if such groups would lack an expert"},
    {"placement.file", path(FIELD(placement.file)), "The placement of `policy = \"file\"`."},
    {"placement.slots", count(FIELD(placement.slots), kMaxDevices),
     "Of a group's devices together. The optimiser puts replicas into the spare ones.", "the fewest that hold every expert"},
    {"placement.objective", choice(FIELD(placement.objective), {"time", "load"}),
     "What `optimized` minimises: the modelled step time, or the busiest device.", "\"time\"; \"load\" with a trace of counts"},
    {"placement.expert_groups", integer(FIELD(placement.expert_groups), 1, kMaxExperts),
     "Equal blocks of experts that the optimiser keeps inside nodes.", "routing.expert_groups, where routing is group-limited; 1"},
    {"placement.replica", choice(FIELD(placement.replica), {"even", "near"}),
     "Whether a device deals an expert's rows to all of its replicas, or to the nearest."},
    {"placement.every", integer(FIELD(placement.every), 0, kMaxSteps),
     "Places the experts again after each so many steps, from the loads of those. 0 is off."},

    {"exchange.wire", choice(FIELD(exchange.format), {"exact", "padded", "per-device"}),
     "Sends a row for each kept assignment, for each slot, or for each token and device."},
    {"exchange.algorithm", choice(FIELD(exchange.algorithm), {"direct", "two-level"}),
     "`two-level` crosses the network between equal positions, and forwards inside the node."},
    {"exchange.dispatch_precision", choice(FIELD(exchange.dispatch_precision), precisions),
     "The element that dispatch traffic is counted in.", "model.precision"},
    {"exchange.combine_precision", choice(FIELD(exchange.combine_precision), precisions),
     "The element that combine traffic is counted in.", "model.precision"},

    {"balance.method", choice(FIELD(balance.method), {"loss", "bias", "none"}),
     "How training evens out the load. In other modes it decides only which counts are modelled as exchanged."},
    {"balance.scope", text(FIELD(balance.scope), "sequence, local, global, or a tier's name"),
     "Whose counts the auxiliary loss evens out. The local and the global loss are always recorded."},
    {"balance.weight", number(FIELD(balance.weight), 0, 1000), "Of the auxiliary loss, as a mean over the layers."},
    {"balance.local_weight", number(FIELD(balance.local_weight), 0, 1000), "Of a local loss added to it, or to the bias."},
    {"balance.z_weight", number(FIELD(balance.z_weight), 0, 1000),
     "Of the router's z-loss, as a mean over the layers. ST-MoE and EMO use 0.001."},
    {"balance.bias_rate", number(FIELD(balance.bias_rate), 0, 1), "What the method `bias` moves a bias by in a step."},

    {"train.optimizer", choice(FIELD(train.optimizer.optimizer), {"adamw", "adafactor"}), "The optimiser.", "\"adamw\"; in T5, \"adafactor\""},
    {"train.learning_rate", number(FIELD(train.optimizer.schedule.peak), 0, 1e30),
     "Its peak. Adafactor's is relative to the size of each matrix's weights.", "0.005; with Adafactor, 0.05"},
    {"train.warmup_steps", integer(FIELD(train.optimizer.schedule.warmup_steps), 0, kMaxSteps),
     "Steps over which the rate rises to its peak."},
    {"train.decay", choice(FIELD(train.optimizer.schedule.decay), {"none", "inverse-sqrt", "linear", "cosine"}),
     "How it falls after them."},
    {"train.decay_steps", count(FIELD(train.optimizer.schedule.decay_steps), kMaxSteps),
     "The count of steps at which a linear or cosine decay ends.", "steps"},
    {"train.final_share", number(FIELD(train.optimizer.schedule.final_share), 0, 1), "The share of the peak at which it ends."},
    {"train.beta1", number(FIELD(train.optimizer.beta1), 0, 0.99999), "The decay of AdamW's first moment."},
    {"train.beta2", number(FIELD(train.optimizer.beta2), 0, 0.99999), "The decay of its second moment."},
    {"train.weight_decay", number(FIELD(train.optimizer.weight_decay), 0, 1000),
     "Each step shrinks all weights but the norms' gains by this times the rate."},
    {"train.clip", number(FIELD(train.optimizer.clip), 0, 1e30), "The most that the whole gradient's norm may be. 0 is off."},
    {"train.micro_batches", integer(FIELD(train.micro_batches), 1, 4096), "Batches whose gradients make one update."},
    {"train.init_scale", number(FIELD(train.init_scale), 1e-6, 100),
     "Weights start with variance this / fan-in. 0.1 is Switch's reduced scale."},
    {"train.expert_dropout", number(FIELD(train.expert_dropout), 0, 0.99), "The share of a routed expert's hidden units that training drops."},
    {"train.init", path(FIELD(train.init)), "A checkpoint or a Hugging Face folder whose shape and weights training starts from. A dense one is upcycled to `model.experts`."},
    {"train.checkpoint_every", integer(FIELD(train.checkpoint_every), 1, kMaxSteps), "Steps between two checkpoints."},
    {"train.max_loss", number(FIELD(train.max_loss), 0, 1e30), "A loss above this, in nats, stops the run as diverged."},
    {"train.validation_tokens", integer(FIELD(train.validation_tokens), 1, std::int64_t{1} << 40),
     "The most held-out tokens of each domain that validation reads."},

    {"cost.network", choice(FIELD(cost.solver.model), {"bottleneck", "fluid"}),
     "Times an exchange by its busiest link, or by max-min fair sharing over time."},
    {"cost.tolerance", number(FIELD(cost.solver.tolerance), 0.0001, 0.1),
     "The error that the `fluid` model may make in an exchange's time."},
    {"cost.compute_efficiency", number(FIELD(cost.compute_efficiency), 0.001, 1),
     "The share of a device's peak FLOP/s that GEMMs reach."},
    {"cost.memory_efficiency", number(FIELD(cost.memory_efficiency), 0.001, 1),
     "The share of its memory bandwidth that kernels reach."},
    {"cost.chunks", integer(FIELD(cost.chunks), 1, 64),
     "Cuts a layer's rows into chunks, so that exchange and compute overlap."},
    {"cost.jitter", number(FIELD(cost.random_delay.mean), 0, 100),
     "The mean share by which a seeded, heavy-tailed delay lengthens each device's compute."},
    {"cost.jitter_tail", number(FIELD(cost.random_delay.tail), 1.1, 1000),
     "The Pareto index of that delay. Lower is heavier."},
    {"cost.jitter_steps", jitter_steps(), "The steps that have it."},

    {"whole.moe_layers", integer(FIELD(whole.moe_layers), 1, 65536),
     "MoE layers of the full model, which `show` scales up to.", "model.layers"},
    {"whole.dense_layers", integer(FIELD(whole.dense_layers), 0, 65536), "Its dense feed-forward layers.",
     "0; or those of the model that runs"},
    {"whole.dense_d_ff", integer(FIELD(whole.dense_d_ff), 1, kMaxWidth), "Their hidden width.", "model.d_ff"},
    {"whole.attention_layers", integer(FIELD(whole.attention_layers), 0, 262144),
     "Its attention layers, cross-attention included.", "whole.moe_layers + whole.dense_layers; in T5, with one more for each block of the decoder"},
    {"whole.attention_width", integer(FIELD(whole.attention_width), 1, kMaxWidth),
     "Heads times the width of a head.", "model.d_model; or that of the model that runs, if it is as wide"},
    {"whole.attention_weights", integer(FIELD(whole.attention_weights), 0, std::int64_t{1} << 40),
     "Parameters of one attention layer.", "4 × model.d_model × whole.attention_width"},
    {"whole.vocabulary", integer(FIELD(whole.vocabulary), 0, 1 << 24), "Its vocabulary.", "0; or that of the model that runs"},
    {"whole.tied_embeddings", flag(FIELD(whole.tied_embeddings)),
     "Whether the output projection is the embedding; also in the model that trains."},
    {"whole.pipeline_stages", integer(FIELD(whole.pipeline_stages), 1, 4096),
     "Stages, each with an equal part of the layers on `devices` devices of its own."},
    {"whole.micro_batches", integer(FIELD(whole.micro_batches), 1, 65536),
     "Batches of `batch.tokens_per_device` between two sums of gradients.",
     "1, or train.micro_batches in training; with stages, 4 × whole.pipeline_stages"},
    {"whole.optimizer", choice(FIELD(whole.optimizer), {"adam", "adafactor"}),
     "Decides the memory of the optimiser's state.", "\"adam\"; in training, train.optimizer"},
    {"whole.sharding", choice(FIELD(whole.zero_stage), {"none", "states", "gradients"}),
     "What a weight's copies divide among them: nothing, that state, or the gradient too."},

    {"record.matrix_steps", codec("a list of steps", FIELD(record.matrix_steps), read_steps, listed),
     "Steps whose whole traffic matrix is kept.",
     "[0]; [] where that passes 256 MiB"},
    {"record.per_device", flag(FIELD(record.per_device)), "Keeps the series with a device axis.",
     "true; false where they pass 1 GiB"},
    {"record.tensors", flag(FIELD(record.tensors)), "Keeps the tensors of step 0, layer 0."},
    {"record.trace", flag(FIELD(record.trace)), "Keeps every token's choices, for `export --as trace`."},
  };
  // clang-format on
}

}  // namespace

std::span<const Setting> declared_settings() {
  static const std::vector<Setting> all = declare();
  return all;
}

}  // namespace switchyard
