// RUN: lowp-opt %s --split-input-file --lowp-raise=weights=1 --verify-diagnostics
// RUN: echo 'func.func @f(%x: tensor<f32>) { return }' > %t.mlir
// RUN: not lowp-opt %t.mlir --lowp-raise=weights=3-1 2>&1 | FileCheck %s
// RUN: not lowp-opt %t.mlir --lowp-raise=weights=w 2>&1 | FileCheck %s
// CHECK: error: '{{.*}}' names no arguments; give weights as positions or ranges

// RUN: not lowp-compile %t.mlir --target sm_80 --weights 0 2>&1 | FileCheck %s --check-prefix=FLAG
// FLAG: error: --weights and --drop-roundings need --raise

// expected-error @+1 {{the weights '1' reach past the 1 arguments of @few}}
func.func @few(%x: tensor<4xf32>) {
  return
}

// -----

// expected-error @+1 {{argument 1 has 'lowp.weight' but is of type 'f32'}}
func.func @scalar(%x: tensor<4xf32>, %w: f32) {
  return
}

// -----

func.func @elided(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{export the model again, without eliding its constants}}
  %w = arith.constant dense_resource<__elided__> : tensor<4xf32>
  return %w : tensor<4xf32>
}

// -----

func.func @scatter(%x: tensor<4xf32>, %at: tensor<4x1xi32>) -> tensor<4xf32> {
  // expected-error @+1 {{grow a cache with torch.cat}}
  %y = tm_tensor.scatter unique_indices(true) ins(%x, %at : tensor<4xf32>, tensor<4x1xi32>)
  return %y : tensor<4xf32>
}

// -----

!t = tensor<4x8xf16>
func.func @rank(%x: !t, %y: !t) -> !t {
  // expected-error @+1 {{needs Q, K, V and any mask of rank 3}}
  %o = tm_tensor.attention ins(%x, %x, %x : !t, !t, !t) outs(%y : !t) -> !t
  return %o : !t
}

// -----

!x = tensor<4x64xf8E4M3FN>
!s = tensor<3x2xf8E8M0FNU>
func.func private @"__op$block_scaled_dot"(!x, !x, !s, !s) -> tensor<4x4xf32>
func.func @scales(%x: !x, %s: !s) -> tensor<4x4xf32> {
  // expected-error @+1 {{in blocks of 32 must be a 'tensor<4x2xf8E8M0FNU>'}}
  %y = call @"__op$block_scaled_dot"(%x, %x, %s, %s) : (!x, !x, !s, !s) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

!q = tensor<*x!quant.uniform<i8:f32, 0.5>>
func.func @unranked(%x: !q, %y: tensor<f32>) -> tensor<*xf32> {
  // expected-error @+1 {{'quant.dcast' needs a ranked tensor and a uniform type}}
  %z = quant.dcast %x : !q to tensor<*xf32>
  return %z : tensor<*xf32>
}
