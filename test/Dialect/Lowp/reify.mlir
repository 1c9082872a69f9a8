// The sizes of each result come from the operands, so the op itself can go.

// RUN: lowp-opt %s --resolve-ranked-shaped-type-result-dims --cse | FileCheck %s \
// RUN:   --implicit-check-not=lowp.einsum --implicit-check-not=lowp.attention \
// RUN:   --implicit-check-not=lowp.grouped_einsum --implicit-check-not=lowp.disassemble

!w = !lowp.qtensor<?x?xi4, block = [1, 32], scale = f16>

// CHECK-LABEL: @einsum
// CHECK: %[[M:.*]] = tensor.dim %arg1, %c0
// CHECK: %[[N:.*]] = lowp.dim %arg2, 0
// CHECK: return %[[M]], %[[N]]
func.func @einsum(%one: tensor<1xf16>, %x: tensor<?x?xf16>, %w: !w) -> (index, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = lowp.einsum "m,mk,nk->mn" %one, %x, %w : (tensor<1xf16>, tensor<?x?xf16>, !w) -> tensor<?x?xf16>
  %m = tensor.dim %y, %c0 : tensor<?x?xf16>
  %n = tensor.dim %y, %c1 : tensor<?x?xf16>
  return %m, %n : index, index
}

// CHECK-LABEL: @scales
// CHECK: %[[K:.*]] = lowp.dim %arg0, 1
// CHECK: %[[BLOCKS:.*]] = arith.ceildivui %[[K]], %c32
// CHECK: return %[[BLOCKS]]
func.func @scales(%w: !w) -> index {
  %c1 = arith.constant 1 : index
  %codes, %scale = lowp.disassemble %w : !w -> (tensor<?x?xi4>, tensor<?x?xf16>)
  %blocks = tensor.dim %scale, %c1 : tensor<?x?xf16>
  return %blocks : index
}

// CHECK-LABEL: @attention
// CHECK-DAG: %[[E:.*]] = tensor.dim %arg2, %c3
// CHECK-DAG: %[[S:.*]] = tensor.dim %arg0, %c1
// CHECK: return %[[E]], %[[S]]
!t = tensor<?x?x?x?xf16>
func.func @attention(%q: !t, %k: !t, %v: !t) -> (index, index) {
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %o, %lse = lowp.attention %q, %k, %v layout(bshd) : (!t, !t, !t) -> !t, tensor<?x?x?xf32>
  %e = tensor.dim %o, %c3 : !t
  %s = tensor.dim %lse, %c2 : tensor<?x?x?xf32>
  return %e, %s : index, index
}

// CHECK-LABEL: @grouped
// CHECK-DAG: %[[J:.*]] = tensor.dim %arg2, %c1
// CHECK-DAG: %[[N:.*]] = tensor.dim %arg1, %c2
// CHECK: return %[[J]], %[[N]]
func.func @grouped(%x: tensor<?x?xf16>, %w: tensor<?x?x?xf16>, %ids: tensor<?x?xi32>) -> (index, index) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %y = lowp.grouped_einsum "tk,gkn->tjn" %x, %w ids(%ids : tensor<?x?xi32>)
      : (tensor<?x?xf16>, tensor<?x?x?xf16>) -> tensor<?x?x?xf16>
  %j = tensor.dim %y, %c1 : tensor<?x?x?xf16>
  %n = tensor.dim %y, %c2 : tensor<?x?x?xf16>
  return %j, %n : index, index
}
