// Frozen, with version1.mlirbc: every later lowp must read both as this program.
// For a new bytecode version, add a new pair of files.
module {
  func.func @types(%arg0: !lowp.qtensor<4096x4096xui4, block = [1, 128], scale = f16, zero = ui4> {lowp.weight}, %arg1: !lowp.qtensor<?x?x0xi8, block = [*, 3, *], scale = f32>, %arg2: !lowp.qtensor<8x200xi4, block = [1, 32], scale = bf16, offset = bf16>, %arg3: !lowp.qtensor<ui8, block = [], scale = f32, zero = f16>) {
    return
  }
  func.func @rules(%arg0: tensor<?x64xf16>) -> (tensor<?x64xf32>, tensor<?x1xf16>, index) {
    %0 = lowp.quantize %arg0 rule(absmax) : tensor<?x64xf16> -> !lowp.qtensor<?x64xi8, block = [1, *], scale = f32>
    %1 = lowp.quantize %arg0 rule(minmax) : tensor<?x64xf16> -> !lowp.qtensor<?x64xui4, block = [1, 64], scale = f16, zero = ui4>
    %2 = lowp.dequantize %0 : !lowp.qtensor<?x64xi8, block = [1, *], scale = f32> -> tensor<?x64xf32>
    %3:3 = lowp.disassemble %1 : !lowp.qtensor<?x64xui4, block = [1, 64], scale = f16, zero = ui4> -> (tensor<?x64xui4>, tensor<?x1xf16>, tensor<?x1xui4>)
    %4 = lowp.dim %0, 0 : !lowp.qtensor<?x64xi8, block = [1, *], scale = f32>
    return %2, %3#1, %4 : tensor<?x64xf32>, tensor<?x1xf16>, index
  }
  func.func @given(%arg0: tensor<4xf32>, %arg1: tensor<2xf16>, %arg2: tensor<2xbf16>, %arg3: tensor<4xi4>) -> tensor<f32> {
    %0 = lowp.quantize %arg0 scale(%arg1 : tensor<2xf16>) zero(%arg2 : tensor<2xbf16>) : tensor<4xf32> -> !lowp.qtensor<4xi4, block = [2], scale = f16, zero = bf16>
    %1 = lowp.quantize %arg0 scale(%arg1 : tensor<2xf16>) offset(%arg2 : tensor<2xbf16>) : tensor<4xf32> -> !lowp.qtensor<4xi4, block = [2], scale = f16, offset = bf16>
    %2 = lowp.assemble %arg3, %arg1 : (tensor<4xi4>, tensor<2xf16>) -> !lowp.qtensor<4xi4, block = [2], scale = f16>
    %3 = lowp.einsum "i,i,...->" %0, %1, %2 : (!lowp.qtensor<4xi4, block = [2], scale = f16, zero = bf16>, !lowp.qtensor<4xi4, block = [2], scale = f16, offset = bf16>, !lowp.qtensor<4xi4, block = [2], scale = f16>) -> tensor<f32>
    return %3 : tensor<f32>
  }
}
