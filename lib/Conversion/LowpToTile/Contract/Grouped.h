//===- Grouped.h - The sizes of a grouped einsum ----------------*- C++ -*-===//

#ifndef LOWP_LIB_CONVERSION_LOWPTOTILE_CONTRACT_GROUPED_H
#define LOWP_LIB_CONVERSION_LOWPTOTILE_CONTRACT_GROUPED_H

#include "../Common/Buffer.h"

namespace lowp {

/// Requires that the sizes or ids of a grouped einsum suit the row axes of its
/// x and the `count` of its weights. Returns the sizes of its result's rows.
Exprs requireGroupSizes(const Buffer &groups, bool byId,
                        llvm::ArrayRef<Expr> xRows, Expr count);

} // namespace lowp

#endif // LOWP_LIB_CONVERSION_LOWPTOTILE_CONTRACT_GROUPED_H
