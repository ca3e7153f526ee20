#pragma once

// Where a family departs from what the usual keys say.

#include "families/families.h"

namespace switchyard {

// A gate on attention's output.
void gate_each_element(const ConfigReader& config, AttentionLayer& layer);
void gate_each_head(const ConfigReader& config, AttentionLayer& layer);
void gate_as_configured(const ConfigReader& config, AttentionLayer& layer);

void deepseek_v4_attention(const ConfigReader& config, AttentionLayer& layer);
void gemma4_attention(const ConfigReader& config, AttentionLayer& layer);
void kimi_attention(const ConfigReader& config, AttentionLayer& layer);
void mimo_attention(const ConfigReader& config, AttentionLayer& layer);

/// Its networks are a squared ReLU, which costs what a ReLU does.
void leave_ungated(ConfigReader& config);

void finish_cohere(ConfigReader& config);
void finish_dbrx(ConfigReader& config);
void finish_deepseek_v2(ConfigReader& config);
void finish_deepseek_v4(ConfigReader& config);
void finish_emo(ConfigReader& config);
void finish_gemma4(ConfigReader& config);
void finish_hunyuan(ConfigReader& config);
void finish_llama4(ConfigReader& config);
void finish_mistral_large(ConfigReader& config);
void finish_muse_spark(ConfigReader& config);
void finish_phimoe(ConfigReader& config);

}  // namespace switchyard
