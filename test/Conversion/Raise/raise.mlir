// RUN: lowp-opt %s --split-input-file --lowp-raise=weights=1- --verify-diagnostics | FileCheck %s

// Raising twice changes nothing more.
// RUN: lowp-opt %s --split-input-file --lowp-raise=weights=1- --verify-diagnostics -o %t.once
// RUN: lowp-opt %t.once --split-input-file --lowp-raise | FileCheck %s

// A pattern is found across calls, and in what IREE prints.
// CHECK-LABEL: func.func public @layer(
// CHECK-SAME: %[[X:.*]]: tensor<?x64xf16>, %[[W:.*]]: tensor<64x32xi8> {lowp.weight})
// CHECK-SAME: attributes {lowp.derived_weights}
// CHECK-NEXT: lowp.einsum "ac,cb->ab" %[[X]], %[[W]]
// CHECK-NOT: @widen
util.func private @widen(%w: tensor<64x32xi8>) -> tensor<64x32xf16> {
  %wide = arith.sitofp %w : tensor<64x32xi8> to tensor<64x32xf16>
  util.return %wide : tensor<64x32xf16>
}
util.func public @layer(%x: tensor<?x64xf16>, %w: tensor<64x32xi8>) -> tensor<?x32xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %x, %c0 : tensor<?x64xf16>
  %empty = tensor.empty(%m) : tensor<?x32xf32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x32xf32>) -> tensor<?x32xf32>
  %wide = util.call @widen(%w) : (tensor<64x32xi8>) -> tensor<64x32xf16>
  %y = linalg.matmul ins(%x, %wide : tensor<?x64xf16>, tensor<64x32xf16>)
      outs(%start : tensor<?x32xf32>) -> tensor<?x32xf32>
  util.return %y : tensor<?x32xf32>
}

// -----

// What it does not know stays, with what that needs.
// CHECK-LABEL: func.func private @outside
// CHECK: call @outside
func.func private @outside(tensor<4xf32>) -> tensor<4xf32>
func.func @opaque(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %z = call @outside(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %z : tensor<4xf32>
}

// -----

// Only sizes are known not to wrap, and a complex constant is no number.
// CHECK-LABEL: @others
// CHECK: arith.divsi
// CHECK: complex.re
func.func @others(%n: i64, %x: tensor<4x4xf32>) -> (i64, tensor<4x4xf32>) {
  %large = arith.constant 4096 : i64
  %product = arith.muli %n, %large : i64
  %quotient = arith.divsi %product, %large : i64
  %pairs = arith.constant dense<(1.0, 2.0)> : tensor<4x4xcomplex<f32>>
  %reals = linalg.map ins(%pairs : tensor<4x4xcomplex<f32>>) outs(%x : tensor<4x4xf32>)
      (%pair: complex<f32>, %unused: f32) {
    %real = complex.re %pair : complex<f32>
    linalg.yield %real : f32
  }
  %y = linalg.matmul ins(%x, %reals : tensor<4x4xf32>, tensor<4x4xf32>)
      outs(%x : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %quotient, %y : i64, tensor<4x4xf32>
}
