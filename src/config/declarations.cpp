// Every setting, declared once. Defaults are those of `Settings`, unless a fourth entry says what
// they are derived from; src/experiment derives them.

#include <algorithm>
#include <limits>

#include "config/architectures.h"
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

using Indices = std::vector<std::int64_t>;

/// Sorted, each once, and each below `end`.
Indices read_indices(const Node& node, std::int64_t end) {
  Indices indices;
  for (const Node& index : node.is<std::int64_t>() ? std::vector{node} : node.list()) {
    indices.push_back(index.integer(0, end - 1));
  }
  std::ranges::sort(indices);
  indices.erase(std::unique(indices.begin(), indices.end()), indices.end());
  return indices;
}

Indices read_steps(const Node& node) { return read_indices(node, kMaxSteps); }

Setting::Value listed(const Indices& indices) {
  Node::List list;
  for (const std::int64_t index : indices) list.items.push_back({index});
  return list;
}

std::optional<Indices> read_steps_or_all(const Node& node) {
  if (node.is<std::string>() && folded(node.text()) == "all") return std::nullopt;
  return read_steps(node);
}

Setting::Codec random_delay_steps() {
  return codec("a list of steps; or all", FIELD(cost.random_delay.steps), read_steps_or_all,
               [](const std::optional<Indices>& steps) {
                 return steps ? listed(*steps) : Setting::Value(std::string("all"));
               });
}

/// A number alone is refused: "3" could mean block 3, or the first three.
Setting::Codec dense_blocks() {
  const auto parse = [](const Node& node) {
    if (!node.is<Node::List>()) {
      refuse("{} must list the blocks, such as [0, 1, 2] for the first three, not {}",
             node.subject(), node.toml());
    }
    return read_indices(node, kMaxBlocks);
  };
  return codec("a list of blocks", FIELD(model.dense_blocks), parse, [](const Indices& blocks) {
    return blocks.empty() ? std::nullopt : std::optional(listed(blocks));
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
     "`plan` routes tokens and counts traffic. `execute` also runs the MoE layers on real tensors. `train` trains a language model. `infer` runs a saved model, forward only."},
    {"seed", integer(FIELD(seed), 0, std::numeric_limits<std::int64_t>::max()),
     "Seed of the weights, the batches and every other random choice."},
    {"steps", integer(FIELD(steps), 1, kMaxSteps), "Number of batches to run; in training, optimiser updates."},
    {"topology", path(FIELD(topology), "a shipped name, or a path"),
     "The cluster to simulate.", "required"},
    {"devices", integer(FIELD(devices), 1, kMaxDevices),
     "Number of the topology's devices to use: the first ones or, in a torus, a compact slice.", "all"},
    {"stragglers", stragglers(),
     "Modelled slow devices. Slows a device's compute or, if a tier is named, its links in that tier."},

    {"model.preset", text(FIELD(model.preset), "a shipped name"),
     "A published model, which fills `[model]`, `[whole]` and the gate's rule. Keys that you give override it."},
    {"model.config", path(FIELD(model.config)),
     "A Hugging Face `config.json`, or its folder, used like `model.preset`."},
    {"model.d_model", integer(FIELD(model.d_model), 1, kMaxWidth),
     "Hidden size of a token (`hidden_size` in transformers)."},
    {"model.d_ff", integer(FIELD(model.d_ff), 1, kMaxWidth), "Intermediate size of one expert."},
    {"model.experts", integer(FIELD(model.experts), 1, kMaxExperts),
     "Routed experts in each MoE layer. With 1, the layer is dense."},
    {"model.shared_experts", integer(FIELD(model.shared_experts), 0, 64),
     "Experts that every token passes through, on its own device."},
    {"model.layers", integer(FIELD(model.layers), 1, 4096),
     "Number of MoE layers to run. In T5 it follows from the numbers of blocks, if you give those."},
    {"model.activation", choice(FIELD(model.activation), {"relu", "geglu", "swiglu"}),
     "Activation of the experts and the dense feed-forward layers."},
    {"model.precision", choice(FIELD(model.precision), precisions),
     "The dtype in which traffic and compute are counted."},
    {"model.architecture", choice(FIELD(model.kind), {"decoder", "t5"}),
     "A decoder-only language model, or T5's encoder and decoder with span corruption."},
    {"model.heads", count(FIELD(model.heads), kMaxWidth),
     "Number of attention heads.", "the most that divide the width and are each 32 or more wide"},
    {"model.head_width", count(FIELD(model.head_width), kMaxWidth),
     "Width of one attention head (`head_dim` in transformers).", "execute.d_model / model.heads"},
    {"model.kv_heads", count(FIELD(model.kv_heads), kMaxWidth),
     "Number of key and value heads, for grouped-query attention.", "model.heads"},
    {"model.query_rank", count(FIELD(model.query_rank), kMaxWidth),
     "Width of the queries' latent (`q_lora_rank` in transformers)."},
    {"model.kv_rank", count(FIELD(model.kv_rank), kMaxWidth),
     "Turns on latent attention (MLA): width of the keys' and values' latent (`kv_lora_rank` in transformers)."},
    {"model.rope_width", count(FIELD(model.rope_width), kMaxWidth),
     "In latent attention, the part of a head that RoPE rotates.", "model.head_width / 2"},
    {"model.value_width", count(FIELD(model.value_width), kMaxWidth),
     "In latent attention, the width of one value head.", "model.head_width"},
    {"model.dense_blocks", dense_blocks(),
     "Blocks of a decoder-only model that are dense, counted from 0. DeepSeek-V3 has [0, 1, 2]."},
    {"model.moe_every", integer(FIELD(model.moe_every), 1, 4096),
     "One block in so many is an MoE block: the last of them in a decoder-only model, the second in T5."},
    {"model.dense_d_ff", count(FIELD(model.dense_d_ff), kMaxWidth),
     "Intermediate size of the dense blocks.", "execute.d_ff"},
    {"model.encoder_blocks", count(FIELD(model.encoder_blocks), 2048),
     "Number of blocks in T5's encoder.", "model.decoder_blocks; or as many as give half of model.layers"},
    {"model.decoder_blocks", count(FIELD(model.decoder_blocks), 2048),
     "Number of blocks in T5's decoder.", "model.encoder_blocks"},
    {"model.decoder_moe_every", count(FIELD(model.decoder_moe_every), 4096),
     "One block in so many of T5's decoder is an MoE block.", "model.moe_every"},
    {"model.position_buckets", integer(FIELD(model.buckets.count), 4, 1024),
     "Number of buckets in T5's relative position bias."},
    {"model.position_distance", integer(FIELD(model.buckets.max_distance), 3, 65536),
     "Distance from which positions share T5's last bucket."},
    {"model.encoder_embedding", flag(FIELD(model.encoder_embedding)),
     "Gives T5's encoder its own embedding table."},
    {"model.start_token", integer(FIELD(model.start_token), 0, 1 << 24),
     "The first token id that T5's decoder reads.", "the tokenizer's padding, or else its start of a text"},
    {"model.end_token", integer(FIELD(model.end_token), 0, 1 << 24),
     "The token id that ends T5's input and output.", "the tokenizer's end of a text"},

    {"execute.d_model", integer(FIELD(execute.d_model), 1, kMaxWidth),
     "Hidden size of the tensors that really move. Narrow it to simulate a large model quickly.",
     "model.d_model"},
    {"execute.d_ff", integer(FIELD(execute.d_ff), 1, kMaxWidth),
     "Intermediate size of the experts that really run.", "model.d_ff"},
    {"execute.precision", choice(FIELD(execute.precision), {"fp32", "bf16"}),
     "The dtype of activations and expert weights."},
    {"execute.router_precision", choice(FIELD(execute.router_precision), {"fp32", "bf16"}),
     "The dtype of the router's weights, logits and scores."},
    {"execute.backend", choice(FIELD(execute.backend), {"cpu", "cuda"}),
     "Where tensors are computed. With `cuda`, each rank takes one GPU and the all-to-all uses NCCL."},
    {"execute.backward", flag(FIELD(execute.backward)),
     "Runs the backward pass and includes it in modelled times. Training always has one."},
    {"execute.warmup_steps", integer(FIELD(execute.warmup_steps), 0, kMaxSteps),
     "First steps that `show` leaves out of measured times. They are still recorded."},
    {"execute.delay", delay(),
     "Makes a real straggler: one rank sleeps this long in every layer's expert phase."},
    {"execute.delay_rank", integer(FIELD(execute.delay_rank), 0, kMaxDevices - 1),
     "The rank that `execute.delay` delays."},

    {"batch.tokens_per_device", integer(FIELD(batch.tokens_per_device), 1, kMaxTokens),
     "Tokens on each device in each batch."},
    {"batch.corpus", path(FIELD(batch.corpus)),
     "Text made by `switchyard corpus`. Without it, tokens are seeded random activations."},
    {"batch.sequence_length", integer(FIELD(batch.sequence_length), 1, kMaxTokens),
     "Tokens in a sequence, and in a document of the `domains` sampler. Must divide `batch.tokens_per_device`.",
     "batch.tokens_per_device; its largest divisor up to a checkpoint's, or in T5 to 512"},
    {"batch.domains", choice(FIELD(batch.domains), {"mixed", "one"}),
     "Whether a device's sequences come from all of the corpus's domains or from one."},
    {"batch.noise_density", number(FIELD(batch.spans.density), 0.001, 0.5),
     "Share of the text that T5's span corruption masks."},
    {"batch.mean_span", number(FIELD(batch.spans.mean_length), 1, 1e6),
     "Mean length of a span that T5's span corruption masks."},

    {"routing.source", choice(FIELD(routing.source), {"gate", "uniform", "zipf", "domains", "trace", "custom"}),
     "What chooses the experts: a gate, one of three samplers, a recorded trace, or your own gate."},
    {"routing.top_k", integer(FIELD(routing.gate.top_k), 1, kMaxTopK),
     "Number of experts that each token chooses."},
    {"routing.score", choice(FIELD(routing.gate.score), {"softmax", "sigmoid"}),
     "The function that turns the gate's logits into scores."},
    {"routing.normalize", choice(FIELD(routing.gate.weighting.normalize), {"none", "before", "after"}),
     "Makes a token's routing weights sum to 1, before or after tokens are dropped."},
    {"routing.scale", number(FIELD(routing.gate.weighting.scale), 0, 1000), "Multiplies every routing weight."},
    {"routing.weight_on", choice(FIELD(routing.gate.weight_on), {"output", "input"}),
     "Whether a routing weight scales the expert's output or, as in Llama 4, its input."},
    {"routing.expert_groups", integer(FIELD(routing.gate.expert_groups), 1, kMaxExperts),
     "For group-limited routing, the number of equal groups of experts (`n_group` in transformers)."},
    {"routing.groups_kept", integer(FIELD(routing.gate.groups_kept), 1, kMaxExperts),
     "Number of best expert groups that a token chooses from (`topk_group` in transformers).",
     "routing.expert_groups"},
    {"routing.group_score", choice(FIELD(routing.gate.group_score), {"two-best", "best"}),
     "What ranks an expert group: the sum of its two best scores (DeepSeek-V3), or its best (V2)."},
    {"routing.second_threshold", number(FIELD(routing.gate.second_threshold), 0, 1000),
     "GShard's random routing: a token uses its second expert with probability min(1, that expert's share of the weight / this). 0 is off."},
    {"routing.reroute_rounds", integer(FIELD(routing.gate.reroute_rounds), 0, 16),
     "How often a dropped token tries its next-best expert. Switch's No-Token-Left-Behind uses 4."},
    {"routing.exponent", number(FIELD(routing.exponent), 0, 16),
     "Zipf exponent of the `zipf` and `domains` samplers. Higher is more skewed."},
    {"routing.domains", integer(FIELD(routing.domains), 1, 256), "Number of domains in the `domains` sampler."},
    {"routing.trace", path(FIELD(routing.trace)), "The trace that `routing.source = \"trace\"` replays."},
    {"routing.custom", text(FIELD(routing.custom), "a name"),
     "The gate that `routing.source = \"custom\"` uses, as your program registered it."},
    {"routing.repeat", flag(FIELD(routing.repeat)), "Restarts a trace when it runs out."},
    {"routing.resample", flag(FIELD(routing.resample)),
     "Fills each device's batch with documents drawn at random from the trace."},
    {"routing.checkpoint", path(FIELD(routing.checkpoint)),
     "A checkpoint or Hugging Face folder: the model that `infer` runs, or the trained gate of `plan` and `execute`."},
    {"routing.jitter", number(FIELD(routing.gate.jitter), 0, 1),
     "In training, multiplies the router's input by noise from U(1 − this, 1 + this). Switch uses 0.01."},
    {"routing.noisy", flag(FIELD(routing.noisy)),
     "Noisy top-k gating: in training, adds normal noise of a learnt scale to the logits."},
    {"routing.pool", integer_or(FIELD(routing.gate.pool.size), kMaxExperts, {"none", "random"}, {0, DocumentPool::kRandom}),
     "EMO's document pool: in training, a document's tokens choose among this many experts. `random` draws a size from top_k to all."},
    {"routing.domain_steps", integer_or(FIELD(routing.domain_steps), kMaxSteps, {"all"}, {kMaxSteps + 1}),
     "Number of first training steps in which a document may use only its domain's experts."},

    {"capacity.factor", capacity_factor(FIELD(capacity.factor)),
     "Expert capacity, as a multiple of an even share of the tokens."},
    {"capacity.eval_factor", capacity_factor(FIELD(eval_factor)),
     "The capacity factor during a training run's validation."},
    {"capacity.rule", choice(FIELD(capacity.rule), {"standard", "switch", "deepspeed", "tutel", "fairseq"}),
     "Which framework's formula turns the capacity factor into slots."},
    {"capacity.scope", choice(FIELD(capacity.scope), {"source", "expert", "device"}),
     "Capacity applies to each source device and expert, to each expert, or to each destination device."},
    {"capacity.priority", choice(FIELD(capacity.priority), {"choice", "token", "weight", "batch", "random"}),
     "Which of a device's tokens are kept when an expert overflows."},
    {"capacity.slots", integer(FIELD(capacity.slots), 0, 1 << 30),
     "Expert capacity in tokens, in place of the capacity factor. 0 is off."},
    {"capacity.group_tokens", integer(FIELD(capacity.group_tokens), 0, kMaxTokens),
     "Applies capacity to each so many of a device's tokens separately (GShard's group size). 0 is all of them together."},

    {"placement.policy", choice(FIELD(placement.policy), {"contiguous", "round-robin", "random", "file", "optimized"}),
     "How experts are assigned to the devices of an EP group."},
    {"placement.group_size", integer(FIELD(placement.ep_size), 1, kMaxDevices),
     "Expert-parallel (EP) size: the number of consecutive devices that together hold every expert.",
     "the largest divisor of devices up to model.experts; a placement file's devices, if such groups would lack an expert"},
    {"placement.file", path(FIELD(placement.file)), "The placement that `placement.policy = \"file\"` reads."},
    {"placement.slots", count(FIELD(placement.slots), kMaxDevices),
     "Physical experts in one EP group. The optimiser fills the spare ones with replicas.",
     "the fewest that hold every expert"},
    {"placement.objective", choice(FIELD(placement.objective), {"time", "load"}),
     "What the placement optimiser minimises: the modelled step time, or the busiest device's load.",
     "\"time\"; \"load\" with a trace of counts"},
    {"placement.expert_groups", integer(FIELD(placement.expert_groups), 1, kMaxExperts),
     "Number of equal groups of experts, each of which the optimiser keeps inside one node.",
     "routing.expert_groups, where routing is group-limited; 1"},
    {"placement.replica", choice(FIELD(placement.replica), {"even", "near"}),
     "Whether a device sends tokens evenly to all replicas of an expert, or to the nearest."},
    {"placement.every", integer(FIELD(placement.every), 0, kMaxSteps),
     "Places the experts again after every so many steps, from those steps' loads. 0 is off."},

    {"exchange.wire", choice(FIELD(exchange.format), {"exact", "padded", "per-device"}),
     "What dispatch sends: one copy of a token for each expert (`exact`), buffers padded to capacity, or one copy for each destination device."},
    {"exchange.algorithm", choice(FIELD(exchange.algorithm), {"direct", "hierarchical"}, "exchange.algorithm"),
     "A `hierarchical` all-to-all crosses the network between devices of equal local rank, then forwards inside the node."},
    {"exchange.dispatch_precision", choice(FIELD(exchange.dispatch_precision), precisions),
     "The dtype in which dispatch traffic is counted.", "model.precision"},
    {"exchange.combine_precision", choice(FIELD(exchange.combine_precision), precisions),
     "The dtype in which combine traffic is counted.", "model.precision"},

    {"balance.method", choice(FIELD(balance.method), {"loss", "bias", "none"}),
     "How training balances load: the auxiliary loss, DeepSeek's router bias, or not at all. In other modes it only decides which counts are modelled as all-reduced."},
    {"balance.scope", text(FIELD(balance.scope), "sequence, local, global, or a tier's name"),
     "The tokens over which the auxiliary loss is computed. The local and the global loss are always recorded."},
    {"balance.weight", number(FIELD(balance.weight), 0, 1000),
     "Coefficient of the auxiliary loss, which is a mean over the layers."},
    {"balance.local_weight", number(FIELD(balance.local_weight), 0, 1000),
     "Coefficient of an additional, local auxiliary loss. It also works with the router bias."},
    {"balance.z_weight", number(FIELD(balance.z_weight), 0, 1000),
     "Coefficient of the router z-loss, which is a mean over the layers. ST-MoE and EMO use 0.001."},
    {"balance.bias_rate", number(FIELD(balance.bias_rate), 0, 1),
     "How far an expert's router bias moves in one step, with `balance.method = \"bias\"`."},

    {"train.optimizer", choice(FIELD(train.optimizer.optimizer), {"adamw", "adafactor"}),
     "The optimiser.", "\"adamw\"; in T5, \"adafactor\""},
    {"train.learning_rate", number(FIELD(train.optimizer.schedule.peak), 0, 1e30),
     "Peak learning rate. Adafactor's is relative to the size of each matrix's weights.",
     "0.005; with Adafactor, 0.05"},
    {"train.warmup_steps", integer(FIELD(train.optimizer.schedule.warmup_steps), 0, kMaxSteps),
     "Steps over which the learning rate rises to its peak."},
    {"train.decay", choice(FIELD(train.optimizer.schedule.decay), {"none", "inverse-sqrt", "linear", "cosine"}),
     "How the learning rate falls after warm-up."},
    {"train.decay_steps", count(FIELD(train.optimizer.schedule.decay_steps), kMaxSteps),
     "The step at which a linear or cosine decay ends.", "steps"},
    {"train.final_share", number(FIELD(train.optimizer.schedule.final_share), 0, 1),
     "The learning rate at the end of its decay, as a share of the peak."},
    {"train.beta1", number(FIELD(train.optimizer.beta1), 0, 0.99999), "Decay of AdamW's first moment."},
    {"train.beta2", number(FIELD(train.optimizer.beta2), 0, 0.99999), "Decay of AdamW's second moment."},
    {"train.weight_decay", number(FIELD(train.optimizer.weight_decay), 0, 1000),
     "Decoupled weight decay, on all weights but the norms'."},
    {"train.clip", number(FIELD(train.optimizer.clip), 0, 1e30),
     "Clips the gradient to this global norm. 0 is off."},
    {"train.micro_batches", integer(FIELD(train.micro_batches), 1, 4096),
     "Gradient accumulation: batches in one optimiser update."},
    {"train.init_scale", number(FIELD(train.init_scale), 1e-6, 100),
     "Weights start with a variance of this / fan-in. 0.1 is Switch's reduced scale."},
    {"train.expert_dropout", number(FIELD(train.expert_dropout), 0, 0.99),
     "Dropout rate inside the routed experts."},
    {"train.init", path(FIELD(train.init)),
     "A checkpoint or Hugging Face folder whose shape and weights training starts from. A dense one is upcycled to `model.experts`."},
    {"train.checkpoint_every", integer(FIELD(train.checkpoint_every), 1, kMaxSteps),
     "Steps between two checkpoints."},
    {"train.max_loss", number(FIELD(train.max_loss), 0, 1e30),
     "A training loss above this, in nats, stops the run as diverged."},
    {"train.validation_tokens", integer(FIELD(train.validation_tokens), 1, std::int64_t{1} << 40),
     "The most held-out tokens that validation reads from each domain."},

    {"cost.network", choice(FIELD(cost.solver.model), {"bottleneck", "fluid"}),
     "The network solver. It times an all-to-all by its busiest link, or by max-min fair sharing over time."},
    {"cost.tolerance", number(FIELD(cost.solver.tolerance), 0.0001, 0.1),
     "Relative error that the `fluid` solver may make."},
    {"cost.compute_efficiency", number(FIELD(cost.compute_efficiency), 0.001, 1),
     "Share of a device's peak FLOP/s that GEMMs reach."},
    {"cost.memory_efficiency", number(FIELD(cost.memory_efficiency), 0.001, 1),
     "Share of a device's memory bandwidth that kernels reach."},
    {"cost.chunks", integer(FIELD(cost.chunks), 1, 64),
     "Splits a layer's tokens into this many chunks, so that all-to-all and compute overlap."},
    {"cost.jitter", number(FIELD(cost.random_delay.mean), 0, 100),
     "Lengthens each device's compute by a seeded, heavy-tailed delay. This is its mean, as a share of the compute time."},
    {"cost.jitter_tail", number(FIELD(cost.random_delay.tail), 1.1, 1000),
     "Pareto index of the random delay. Lower gives a heavier tail."},
    {"cost.jitter_steps", random_delay_steps(), "The steps that have the random delay."},

    {"whole.moe_layers", integer(FIELD(whole.moe_layers), 1, 65536),
     "MoE layers in the full model.", "model.layers"},
    {"whole.dense_layers", integer(FIELD(whole.dense_layers), 0, 65536),
     "Dense feed-forward layers in the full model.", "0; or those of the model that runs"},
    {"whole.dense_d_ff", integer(FIELD(whole.dense_d_ff), 1, kMaxWidth),
     "Intermediate size of the full model's dense layers.", "model.d_ff"},
    {"whole.attention_layers", integer(FIELD(whole.attention_layers), 0, 262144),
     "Attention layers in the full model, cross-attention included.",
     "whole.moe_layers + whole.dense_layers; in T5, with one more for each block of the decoder"},
    {"whole.attention_width", integer(FIELD(whole.attention_width), 1, kMaxWidth),
     "Number of heads times head width, in the full model.",
     "model.d_model; or that of the model that runs, if it is as wide"},
    {"whole.attention_weights", integer(FIELD(whole.attention_weights), 0, std::int64_t{1} << 40),
     "Weights in the GEMMs of one attention layer of the full model.",
     "4 × model.d_model × whole.attention_width"},
    {"whole.vocabulary", integer(FIELD(whole.vocabulary), 0, 1 << 24),
     "Vocabulary size of the full model.", "0; or that of the model that runs"},
    {"whole.tied_embeddings", flag(FIELD(whole.tied_embeddings)),
     "Ties the output projection to the embedding, in the full model and in the one that runs."},
    {"whole.pipeline_stages", integer(FIELD(whole.layout.pipeline_stages), 1, 4096),
     "Pipeline-parallel stages. Each has an equal share of the layers, and `devices` devices of its own."},
    {"whole.micro_batches", integer(FIELD(whole.layout.micro_batches), 1, 65536),
     "Micro-batches between two gradient all-reduces.",
     "1, or train.micro_batches in training; with stages, 4 × whole.pipeline_stages"},
    {"whole.optimizer", choice(FIELD(whole.layout.optimizer), {"adam", "adafactor"}),
     "The optimiser whose state the memory estimate counts.", "\"adam\"; in training, train.optimizer"},
    {"whole.sharding", choice(FIELD(whole.layout.zero_stage), {"none", "zero-1", "zero-2"}, "whole.sharding"),
     "ZeRO stage: `zero-1` shards the optimiser's state over the data-parallel copies, and `zero-2` the gradients too."},

    {"record.matrix_steps", codec("a list of steps", FIELD(record.matrix_steps), read_steps, listed),
     "Steps for which the full device-to-device traffic matrix is stored.", "[0]; [] where that passes 256 MiB"},
    {"record.per_device", flag(FIELD(record.per_device)),
     "Stores the series that have a value for each device.", "true; false where they pass 1 GiB"},
    {"record.tensors", flag(FIELD(record.tensors)), "Stores the tensors of step 0, layer 0."},
    {"record.trace", flag(FIELD(record.trace)), "Stores every token's choices, for `export --as trace`."},
  };
  // clang-format on
}

}  // namespace

std::span<const Section> declared_sections() {
  // clang-format off
  static constexpr Section kSections[] = {
    {"", "What to run, and on which cluster."},
    {"model", "The model's shape. Traffic and time are counted at these widths."},
    {"execute", "The tensors that are really computed. They may be narrower than the model."},
    {"batch", "The tokens."},
    {"routing", "How tokens choose their experts."},
    {"capacity", "How many tokens an expert takes, and which are dropped."},
    {"parallel", "The parallel layout. With more devices than the EP size, the EP groups are data parallel."},
    {"placement", "Which device holds which expert."},
    {"exchange", "The all-to-alls: dispatch and combine."},
    {"balance", "Load balancing."},
    {"train", "Training, with `mode = \"train\"`."},
    {"cost", "The cost model, which gives modelled times."},
    {"whole", "The full model, to which a run's layers are scaled up. It follows from `[model]` or a preset; set a key to override that."},
    {"record", "What the result stores, beyond the usual series."},
  };
  // clang-format on
  return kSections;
}

std::span<const Setting> declared_settings() {
  static const std::vector<Setting> all = declare();
  return all;
}

}  // namespace switchyard
