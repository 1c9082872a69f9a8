//===- Quantize.h - Bit-exact quantize and dequantize -----------*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_QUANTIZE_QUANTIZE_H
#define LOWP_LIB_REFERENCE_QUANTIZE_QUANTIZE_H

#include "../Parts.h"

namespace lowp::reference {

/// `given` are the last parts of the result: all but the codes if there is no
/// rule, and otherwise at most the global scale. A seed rounds stochastically.
llvm::Expected<Parts> quantize(const Tensor &input, QTensorType type,
                               std::optional<Rule> rule,
                               llvm::ArrayRef<Tensor> given,
                               std::optional<uint64_t> seed = std::nullopt);

llvm::Expected<Tensor> dequantize(llvm::ArrayRef<Tensor> parts,
                                  QTensorType type, mlir::Type resultType);

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_QUANTIZE_QUANTIZE_H
