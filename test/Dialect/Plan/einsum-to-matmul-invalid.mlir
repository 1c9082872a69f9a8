// RUN: lowp-opt %s --split-input-file --lowp-einsum-to-matmul --verify-diagnostics

func.func @one_operand(%x: tensor<4x4xf16>) -> tensor<4xf32> {
  // expected-error @+2 {{it has 1 operand, and a kernel takes 2}}
  // expected-note @+1 {{einsums of two operands, or run it with --target ref}}
  %y = lowp.einsum "mk->m" %x : (tensor<4x4xf16>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

!q = !lowp.qtensor<4x4xi4, block = [1, *], scale = f16>
func.func @two_quantized(%x: !q, %w: !q) -> tensor<4x4xf32> {
  // expected-error @+2 {{both operands are quantized}}
  // expected-note @+1 {{dequantize the activations}}
  %y = lowp.einsum "mk,nk->mn" %x, %w : (!q, !q) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

func.func @mixed_plain(%x: tensor<4x4xf16>, %w: tensor<4x4xi8>) -> tensor<4x4xf32> {
  // expected-error @+2 {{its plain operands are f16 and i8}}
  // expected-note @+1 {{assemble integer weights into a qtensor}}
  %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<4x4xf16>, tensor<4x4xi8>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

!q = !lowp.qtensor<4x4xi4, block = [1, *], scale = f16>
func.func @wide_result(%x: tensor<4x4xf16>, %w: !q) -> tensor<4x4xf64> {
  // expected-error @+2 {{its result is f64}}
  // expected-note @+1 {{make the result f16, bf16 or f32}}
  %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<4x4xf16>, !q) -> tensor<4x4xf64>
  return %y : tensor<4x4xf64>
}

// -----

!q = !lowp.qtensor<4x4xi4, block = [1, *], scale = f16>
func.func @two_sums(%x: tensor<4x4xf16>, %w: !q) -> tensor<f32> {
  // expected-error @+2 {{it sums over 2 axes}}
  // expected-note @+1 {{merge the summed axes}}
  %y = lowp.einsum "jk,jk->" %x, %w : (tensor<4x4xf16>, !q) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

!q = !lowp.qtensor<4x4xi4, block = [1, *], scale = f16>
func.func @no_sum(%x: tensor<4x4xf16>, %w: !q) -> tensor<4x4xf32> {
  // expected-error @+2 {{it sums over 0 axes}}
  // expected-note @+1 {{add a summed axis of size 1}}
  %y = lowp.einsum "mn,mn->mn" %x, %w : (tensor<4x4xf16>, !q) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

!q = !lowp.qtensor<4x4xi4, block = [1, *], scale = f16>
func.func @diagonal(%x: tensor<4x4xf16>, %w: !q) -> tensor<4xf32> {
  // expected-error @+2 {{label 'k' takes a diagonal of operand 0}}
  // expected-note @+1 {{pass the diagonal itself}}
  %y = lowp.einsum "kk,nk->n" %x, %w : (tensor<4x4xf16>, !q) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

!q = !lowp.qtensor<4x4xi4, block = [1, *], scale = f16>
func.func @lone_sum(%x: tensor<4x4xf16>, %w: !q) -> tensor<4xf32> {
  // expected-error @+2 {{label 'n' is summed but is only in operand 1}}
  // expected-note @+1 {{keep it in the output}}
  %y = lowp.einsum "mk,nk->m" %x, %w : (tensor<4x4xf16>, !q) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

!q = !lowp.qtensor<4x4xi4, block = [1, *], scale = f16>
func.func @broadcast_sum(%x: tensor<4x1xf16>, %w: !q) -> tensor<4xf32> {
  // expected-error @+2 {{label 'k' is summed but broadcasts from size 1 in operand 0}}
  // expected-note @+1 {{give that axis the other operand's size}}
  %y = lowp.einsum "bk,bk->b" %x, %w : (tensor<4x1xf16>, !q) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
