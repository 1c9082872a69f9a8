//===- Labels.h - Sizes and indices by the labels of axes -------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOLINALG_OPS_LABELS_H
#define LOWP_LIB_CONVERSION_LOWPTOLINALG_OPS_LABELS_H

#include "../Tensors.h"

#include <map>

namespace lowp::to_linalg {

/// A size or an index for some of an op's labels.
using LabelMap = std::map<char, Scalar>;

/// The entry of each label, in order.
Scalars pickLabels(const LabelMap &known, llvm::StringRef labels);

/// Inside a `linalg.generic` whose first loops have `labels`: their indices.
LabelMap labelLoops(Builder &b, llvm::StringRef labels);

/// The size of each label. The operands are checked at run time to agree.
LabelMap requireAgreement(Builder &b, llvm::ArrayRef<LabelledValue> operands);

} // namespace lowp::to_linalg

#endif // LOWP_LIB_CONVERSION_LOWPTOLINALG_OPS_LABELS_H
