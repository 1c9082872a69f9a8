// Frozen: version4.mlir in the generic form, as that version printed it.
"builtin.module"() ({
  "func.func"() <{function_type = (tensor<?x2x8xbf16>, tensor<?xi32>, tensor<?x4xf32>, tensor<1x2x4x8xf16>) -> !lowp.qtensor<?x2x8xi8, block = [1, 1, *], scale = f32>, sym_name = "prepare"}> ({
  ^bb0(%arg4: tensor<?x2x8xbf16>, %arg5: tensor<?xi32>, %arg6: tensor<?x4xf32>, %arg7: tensor<1x2x4x8xf16>):
    %2:4 = "lowp.prepare_attention"(%arg4, %arg4, %arg4, %arg5, %arg5, %arg6, %arg6) <{hadamard, interleaved, layout = #lowp.layout<thd>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 1>}> : (tensor<?x2x8xbf16>, tensor<?x2x8xbf16>, tensor<?x2x8xbf16>, tensor<?xi32>, tensor<?xi32>, tensor<?x4xf32>, tensor<?x4xf32>) -> (!lowp.qtensor<?x2x8xi8, block = [1, 1, *], scale = f32>, !lowp.qtensor<?x2x8xi8, block = [1, 1, *], scale = f32>, !lowp.qtensor<?x2x8xf8E4M3FN, block = [*, 1, 1], scale = f32>, tensor<2x8xf32>)
    %3:3 = "lowp.prepare_attention"(%arg7, %arg7, %arg7) <{operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0>}> : (tensor<1x2x4x8xf16>, tensor<1x2x4x8xf16>, tensor<1x2x4x8xf16>) -> (!lowp.qtensor<1x2x4x8xf8E5M2, block = [*, *, *, *], scale = f32>, !lowp.qtensor<1x2x4x8xf8E5M2, block = [1, 1, *, *], scale = f32>, tensor<1x2x4x8xf16>)
    "func.return"(%2#0) : (!lowp.qtensor<?x2x8xi8, block = [1, 1, *], scale = f32>) -> ()
  }) : () -> ()
  "func.func"() <{arg_attrs = [{}, {lowp.inplace = 1 : i64}, {}, {}], function_type = (tensor<?x2x8xbf16>, !lowp.qtensor<?x16x2x8xf8E4M3FN, block = [1, 1, 1, *], scale = f32>, tensor<?x16x2x8xf16>, tensor<?xi32>) -> (tensor<?x16x2x8xf16>, !lowp.qtensor<?x16x2x8xf8E4M3FN, block = [1, 1, 1, *], scale = f32>), sym_name = "append"}> ({
  ^bb0(%arg0: tensor<?x2x8xbf16>, %arg1: !lowp.qtensor<?x16x2x8xf8E4M3FN, block = [1, 1, 1, *], scale = f32>, %arg2: tensor<?x16x2x8xf16>, %arg3: tensor<?xi32>):
    %0 = "lowp.append"(%arg0, %arg2, %arg3) : (tensor<?x2x8xbf16>, tensor<?x16x2x8xf16>, tensor<?xi32>) -> tensor<?x16x2x8xf16>
    %1 = "lowp.append"(%arg0, %arg1, %arg3) <{rule = #lowp.rule<absmax>}> : (tensor<?x2x8xbf16>, !lowp.qtensor<?x16x2x8xf8E4M3FN, block = [1, 1, 1, *], scale = f32>, tensor<?xi32>) -> !lowp.qtensor<?x16x2x8xf8E4M3FN, block = [1, 1, 1, *], scale = f32>
    "func.return"(%0, %1) : (tensor<?x16x2x8xf16>, !lowp.qtensor<?x16x2x8xf8E4M3FN, block = [1, 1, 1, *], scale = f32>) -> ()
  }) : () -> ()
}) : () -> ()
