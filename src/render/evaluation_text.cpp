#include "render/evaluation_text.h"

#include <algorithm>

#include "core/error.h"
#include "evaluation/model_text.h"
#include "formats/json_output.h"
#include "render/phrases.h"

namespace switchyard {
namespace {

double share_of(std::int64_t part, std::int64_t whole) {
  return ratio(static_cast<double>(part), static_cast<double>(whole));
}

std::vector<std::string> typical_texts(const ModelText& tokenizer, const TokenCluster& cluster) {
  std::vector<std::string> texts;
  texts.reserve(cluster.typical.size());
  for (const std::int32_t id : cluster.typical) texts.push_back(tokenizer.decode({&id, 1}));
  return texts;
}

std::string loss_table(const Evaluation& found) {
  std::vector<Row> rows = {{"domain", "tokens", found.rule ? "all experts" : "loss"}};
  if (found.rule) rows[0].insert(rows[0].end(), {"subset", "added"});
  const auto add = [&](const std::string& name, std::int64_t targets, double full, double kept) {
    rows.push_back({name, with_commas(targets), nats(full)});
    if (found.rule) rows.back().insert(rows.back().end(), {nats(kept), nats(kept - full)});
  };
  std::int64_t targets = 0;
  for (const std::int32_t d : found.domains) {
    add(found.corpus.domains()[d], found.full.targets[d], found.full.loss[d], found.kept.loss[d]);
    targets += found.full.targets[d];
  }
  add("all", targets, mean_loss(found.full), mean_loss(found.kept));
  return "\nLoss on held-out documents, in nats a token, without drops\n" + columns(rows, "lr");
}

std::string subset_words(const Evaluation& found, const SubsetRule& rule) {
  std::size_t fewest = std::numeric_limits<std::size_t>::max();
  std::size_t most = 0;
  for (const std::int32_t d : found.domains) {
    fewest = std::min(fewest, found.chosen[d].documents.size());
    most = std::max(most, found.chosen[d].documents.size());
  }
  const std::string how = selector_words(
      rule.selector, (fewest < most ? fmt::format("{} to ", fewest) : "") +
                         counted(static_cast<std::int64_t>(most), "training document"));
  return fmt::format("{} of {} in each layer, chosen for each domain {}", rule.experts,
                     counted(found.model.settings().model.experts, "expert"), how);
}

std::string main_domains(const TokenCluster& cluster, const std::vector<std::string>& names) {
  std::vector<std::pair<std::int64_t, std::string>> ranked;
  for (std::size_t d = 0; d < names.size(); ++d) {
    if (cluster.by_domain[d] > 0) ranked.emplace_back(-cluster.by_domain[d], names[d]);
  }
  std::ranges::sort(ranked);
  std::vector<std::string> parts;
  for (const auto& [negated, name] :
       std::span(ranked).first(std::min<std::size_t>(2, ranked.size()))) {
    parts.push_back(fmt::format("{} {:.0f}%", name, 100 * share_of(-negated, cluster.tokens)));
  }
  return joined(parts, ", ");
}

std::string cluster_table(const Evaluation& found, const Clustering& clustering) {
  const ModelText tokenizer(found.model);
  std::vector<Row> rows = {{"tokens", "main domains", "typical tokens"}};
  for (const TokenCluster& cluster : clustering.clusters) {
    std::vector<std::string> texts = typical_texts(tokenizer, cluster);
    for (std::string& text : texts) text = dump(text);
    rows.push_back({percent(share_of(cluster.tokens, clustering.tokens)),
                    main_domains(cluster, found.corpus.domains()), joined(texts, " ")});
  }
  return fmt::format(
      "\nClusters of {} from {}, by their router scores\n{}"
      "  {} of a document's tokens fall in its largest cluster; {} would by chance.\n",
      counted(clustering.tokens, "token"), counted(clustering.documents, "document"),
      columns(rows, "rl"), percent(clustering.document_share), percent(clustering.shuffled_share));
}

Json json_of(const Evaluation& found, const Clustering& clustering) {
  const ModelText tokenizer(found.model);
  Json clusters = Json::array();
  for (const TokenCluster& cluster : clustering.clusters) {
    Json domains;
    for (const std::int32_t d : found.domains)
      domains[found.corpus.domains()[d]] = cluster.by_domain[d];
    clusters.push_back({{"tokens", cluster.tokens},
                        {"domain_tokens", domains},
                        {"typical_tokens", typical_texts(tokenizer, cluster)}});
  }
  return {{"tokens", clustering.tokens},
          {"documents", clustering.documents},
          {"document_share", clustering.document_share},
          {"shuffled_document_share", clustering.shuffled_share},
          {"clusters", clusters}};
}

}  // namespace

std::string model_words(const SavedModel& saved) {
  const Settings& s = saved.settings();
  const std::int64_t steps = saved.file().step();
  const bool released = steps == 0 && (saved.file().is_folder() || !saved.file().origin().empty());
  return fmt::format("{} parameters{}; {} of {}, top {}",
                     format_count(count_parameters(saved.architecture()).total()),
                     released ? "" : " after " + counted(steps, "step"),
                     counted(s.model.layers, "layer"), counted(s.model.experts, "expert"),
                     s.routing.gate.top_k);
}

std::string selector_words(Selector selector, const std::string& text) {
  if (selector == Selector::random) return "at random";
  return fmt::format("by {} on {}", selector == Selector::easy_ep ? "Easy-EP" : "mean score", text);
}

std::string describe_evaluation(const Evaluation& found) {
  const Settings& s = found.model.settings();
  std::vector<Row> head = {{"model", model_words(found.model)}, {"corpus", found.corpus.name()}};
  head.push_back({"sequences", "of up to " + counted(found.sequence_length, "token")});
  if (found.sequence_length > found.model.context())
    head.back().back() += ", though the model was made for " + with_commas(found.model.context());
  if (!found.model.file().domains().empty())
    head.push_back({"routing", "by each document's domain"});
  if (found.rule) head.push_back({"subset", subset_words(found, *found.rule)});
  std::string text =
      printable(found.model.file().name()) + '\n' + columns(head, "l") + loss_table(found);
  if (found.domains.size() > 1) {
    text += "\nRouting with all experts\n" +
            columns(specialisation_rows(domain_bits(found.full, s.model.layers),
                                        unused_experts(found.full, s.model.layers),
                                        found.domains.size()),
                    "l");
  }
  if (found.clustering) text += cluster_table(found, *found.clustering);
  return text;
}

std::string to_json(const Evaluation& found) {
  const Settings& s = found.model.settings();
  Json all = {{"checkpoint", found.model.file().name()},
              {"step", found.model.file().step()},
              {"parameters", static_cast<std::int64_t>(
                                 count_parameters(found.model.spec().architecture).total())},
              {"experts", s.model.experts},
              {"sequence_length", found.sequence_length},
              {"loss", mean_loss(found.kept)}};
  if (found.rule) {
    all["whole_loss"] = mean_loss(found.full);
    all["kept_experts"] = found.rule->experts;
    all["select"] = kSelectorNames[static_cast<int>(found.rule->selector)];
  }
  for (const std::int32_t d : found.domains) {
    Json& domain = all["domains"][found.corpus.domains()[d]];
    domain = {{"tokens", found.full.targets[d]}, {"loss", found.kept.loss[d]}};
    if (!found.rule) continue;
    domain["whole_loss"] = found.full.loss[d];
    domain["experts"] = found.chosen[d].subset;
    domain["chosen_on_documents"] = found.chosen[d].documents;
  }
  all["domain_bits"] = domain_bits(found.full, s.model.layers);
  all["unused_experts"] = unused_experts(found.full, s.model.layers);
  if (found.clustering) all["clustering"] = json_of(found, *found.clustering);
  return dump(all, 2) + '\n';
}

}  // namespace switchyard
