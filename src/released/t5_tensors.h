#pragma once

// What transformers calls each matrix of T5 and of Switch Transformers, and how it lays it out.

#include "architecture/architecture.h"
#include "released/folder_matrix.h"

namespace switchyard {

inline constexpr const char* kSharedTensor = "shared.weight";
inline constexpr const char* kEncoderTensor = "encoder.embed_tokens.weight";
inline constexpr const char* kDecoderTensor = "decoder.embed_tokens.weight";

/// With `as_switch`, by Switch's names; otherwise by T5's, for a model with one expert.
void for_each_t5_matrix(const Architecture& model, bool as_switch, const VisitMatrix& visit);

}  // namespace switchyard
