// Frozen, with version4.mlirbc: every later lowp must read both as this program.
module {
  func.func @prepare(%arg0: tensor<?x2x8xbf16>, %arg1: tensor<?xi32>, %arg2: tensor<?x4xf32>, %arg3: tensor<1x2x4x8xf16>) -> !lowp.qtensor<?x2x8xi8, block = [1, 1, *], scale = f32> {
    %new_q, %new_k, %new_v, %mean = lowp.prepare_attention %arg0, %arg0, %arg0 layout(thd) query_positions(%arg1 : tensor<?xi32>) key_positions(%arg1 : tensor<?xi32>) rope(%arg2, %arg2 : tensor<?x4xf32>, tensor<?x4xf32>) interleaved hadamard : (tensor<?x2x8xbf16>, tensor<?x2x8xbf16>, tensor<?x2x8xbf16>) -> !lowp.qtensor<?x2x8xi8, block = [1, 1, *], scale = f32>, !lowp.qtensor<?x2x8xi8, block = [1, 1, *], scale = f32>, !lowp.qtensor<?x2x8xf8E4M3FN, block = [*, 1, 1], scale = f32>, tensor<2x8xf32>
    %new_q_0, %new_k_1, %new_v_2 = lowp.prepare_attention %arg3, %arg3, %arg3 : (tensor<1x2x4x8xf16>, tensor<1x2x4x8xf16>, tensor<1x2x4x8xf16>) -> !lowp.qtensor<1x2x4x8xf8E5M2, block = [*, *, *, *], scale = f32>, !lowp.qtensor<1x2x4x8xf8E5M2, block = [1, 1, *, *], scale = f32>, tensor<1x2x4x8xf16>
    return %new_q : !lowp.qtensor<?x2x8xi8, block = [1, 1, *], scale = f32>
  }
  func.func @append(%arg0: tensor<?x2x8xbf16>, %arg1: !lowp.qtensor<?x16x2x8xf8E4M3FN, block = [1, 1, 1, *], scale = f32> {lowp.inplace = 1 : i64}, %arg2: tensor<?x16x2x8xf16>, %arg3: tensor<?xi32>) -> (tensor<?x16x2x8xf16>, !lowp.qtensor<?x16x2x8xf8E4M3FN, block = [1, 1, 1, *], scale = f32>) {
    %0 = lowp.append %arg0 to %arg2 slots(%arg3 : tensor<?xi32>) : tensor<?x2x8xbf16> -> tensor<?x16x2x8xf16>
    %1 = lowp.append %arg0 to %arg1 slots(%arg3 : tensor<?xi32>) rule(absmax) : tensor<?x2x8xbf16> -> !lowp.qtensor<?x16x2x8xf8E4M3FN, block = [1, 1, 1, *], scale = f32>
    return %0, %1 : tensor<?x16x2x8xf16>, !lowp.qtensor<?x16x2x8xf8E4M3FN, block = [1, 1, 1, *], scale = f32>
  }
}
