//===- Labels.cpp - Sizes and indices by the labels of axes ---------------===//

#include "Labels.h"

using namespace mlir;

namespace lowp::to_linalg {

Scalars pickLabels(const LabelMap &known, StringRef labels) {
  return llvm::map_to_vector<4>(labels,
                                [&](char label) { return known.at(label); });
}

LabelMap labelLoops(Builder &b, StringRef labels) {
  LabelMap known;
  for (auto [label, value] :
       llvm::zip_equal(labels, loopIndices(b, std::ssize(labels))))
    known[label] = value;
  return known;
}

LabelMap requireAgreement(Builder &b, ArrayRef<LabelledValue> operands) {
  LabelMap sizes;
  for (const LabelledValue &term : operands)
    for (auto [label, size] :
         llvm::zip_equal(term.labels, sizesOf(b, codesOrTensor(b, term.value))))
      if (auto [known, isNew] = sizes.try_emplace(label, size); !isNew)
        require(size.equals(known->second),
                term.name + " gives the axis '" + Twine(label) +
                    "' another size than an earlier operand");
  return sizes;
}

} // namespace lowp::to_linalg
