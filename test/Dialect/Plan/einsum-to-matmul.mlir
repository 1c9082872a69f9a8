// RUN: lowp-opt %s --split-input-file --lowp-einsum-to-matmul | lowp-opt --split-input-file | FileCheck %s

// After each tensor come its batch axes, then its m or n axes, then its k or n axes.

!w = !lowp.qtensor<32x64xui4, block = [1, 32], scale = f16, zero = ui4>
// CHECK-LABEL: func @rounds_the_sum(
// CHECK-SAME:    %[[X:[^:]+]]: {{[^%]+}}%[[W:[^:]+]]:
// CHECK:         %[[Y:.+]] = lowp_plan.matmul %[[X]] [] [0] [1], %[[W]] [] [0] [1] -> [] [0] [1]
// CHECK-NEXT:    ^bb0(%[[SUM:.+]]: f32):
// CHECK-NEXT:      %[[ROUNDED:.+]] = arith.truncf %[[SUM]] : f32 to f16
// CHECK-NEXT:      lowp_plan.yield %[[ROUNDED]]
// CHECK:         return %[[Y]]
func.func @rounds_the_sum(%x: tensor<?x64xf16>, %w: !w) -> tensor<?x32xf16> {
  %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<?x64xf16>, !w) -> tensor<?x32xf16>
  return %y : tensor<?x32xf16>
}

// -----

!w = !lowp.qtensor<64x32xi4, block = [32, 1], scale = f16>
// CHECK-LABEL: func @weights_first_and_transposed(
// CHECK-SAME:    %[[X:[^:]+]]: {{[^%]+}}%[[W:[^:]+]]:
// CHECK:         lowp_plan.matmul %[[X]] [] [0] [1], %[[W]] [] [1] [0] -> [] [1] [0]
// CHECK-NEXT:    ^bb0(%[[SUM:.+]]: f32):
// CHECK-NEXT:      lowp_plan.yield %[[SUM]]
func.func @weights_first_and_transposed(%x: tensor<5x64xf16>, %w: !w) -> tensor<32x5xf32> {
  %y = lowp.einsum "kn,mk->nm" %w, %x : (!w, tensor<5x64xf16>) -> tensor<32x5xf32>
  return %y : tensor<32x5xf32>
}

// -----

!w = !lowp.qtensor<3x32x64xi8, block = [1, 1, *], scale = f32>
// CHECK-LABEL: func @ellipsis_is_shared_in_part(
// CHECK:         lowp_plan.matmul %{{.+}} [1] [0, 2] [3], %{{.+}} [0] [1] [2] -> [1] [0, 2] [3]
func.func @ellipsis_is_shared_in_part(%x: tensor<2x3x5x64xbf16>, %w: !w) -> tensor<2x3x5x32xf32> {
  %y = lowp.einsum "...mk,...nk" %x, %w : (tensor<2x3x5x64xbf16>, !w) -> tensor<2x3x5x32xf32>
  return %y : tensor<2x3x5x32xf32>
}

// -----

!w = !lowp.qtensor<64xi4, block = [16], scale = f16>
// CHECK-LABEL: func @vectors(
// CHECK:         lowp_plan.matmul %{{.+}} [] [] [0], %{{.+}} [] [] [0] -> [] [] []
func.func @vectors(%x: tensor<64xf16>, %w: !w) -> tensor<f32> {
  %y = lowp.einsum "k,k" %x, %w : (tensor<64xf16>, !w) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// CHECK-LABEL: func @the_marked_plain_operand_is_w(
// CHECK-SAME:    %[[W:[^:]+]]: {{[^%]+}}%[[X:[^:]+]]:
// CHECK:         lowp_plan.matmul %[[X]] [] [0] [1], %[[W]] [] [0] [1] -> [] [0] [1]
// CHECK-SAME:      lowp.schedule = "pinned"
func.func @the_marked_plain_operand_is_w(%w: tensor<8x4xf16> {lowp.weight}, %x: tensor<2x4xf16>) -> tensor<2x8xf32> {
  %y = lowp.einsum "nk,mk->mn" %w, %x {lowp.schedule = "pinned"} : (tensor<8x4xf16>, tensor<2x4xf16>) -> tensor<2x8xf32>
  return %y : tensor<2x8xf32>
}
