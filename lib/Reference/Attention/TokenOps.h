//===- TokenOps.h - What makes an attention's operands ----------*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_ATTENTION_TOKENOPS_H
#define LOWP_LIB_REFERENCE_ATTENTION_TOKENOPS_H

#include "../Parts.h"

namespace lowp::reference {

/// Each gives the op's results, from operands whose sizes agree.
llvm::Expected<llvm::SmallVector<Parts>>
evaluateTokenOp(PrepareAttentionOp op, llvm::ArrayRef<Parts> operands);
llvm::Expected<llvm::SmallVector<Parts>>
evaluateTokenOp(AppendOp op, llvm::ArrayRef<Parts> operands);

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_ATTENTION_TOKENOPS_H
