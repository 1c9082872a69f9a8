//===- LowpOps.td - Operations of lowp ---------------------*- tablegen -*-===//

#ifndef LOWP_DIALECT_LOWP_IR_LOWPOPS_TD
#define LOWP_DIALECT_LOWP_IR_LOWPOPS_TD

include "lowp/Dialect/Lowp/IR/AttentionOps.td"
include "lowp/Dialect/Lowp/IR/EinsumOps.td"
include "lowp/Dialect/Lowp/IR/GroupedOps.td"
include "lowp/Dialect/Lowp/IR/QuantizeOps.td"
include "lowp/Dialect/Lowp/IR/ScalingOps.td"
include "lowp/Dialect/Lowp/IR/ShapeOps.td"
include "lowp/Dialect/Lowp/IR/TokenOps.td"

#endif // LOWP_DIALECT_LOWP_IR_LOWPOPS_TD
