// Quantizes a layer's weights to 4 bits, with a scale and a zero point for each
// 128 along K. The result is three .npy files: codes, scales and zero points.

!weights = !lowp.qtensor<4096x4096xui4, block = [1, 128], scale = f16, zero = ui4>

func.func @main(%w: tensor<4096x4096xf16>) -> !weights {
  %q = lowp.quantize %w rule(minmax) : tensor<4096x4096xf16> -> !weights
  return %q : !weights
}
