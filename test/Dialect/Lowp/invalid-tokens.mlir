// RUN: lowp-opt %s --split-input-file --verify-diagnostics

!x = tensor<1x2x4x8xf16>
!q = !lowp.qtensor<1x2x4x8xi8, block = [1, 1, 1, *], scale = f32>
func.func @prepare_attention_c1(%x: !x) {
  // expected-error @+1 {{q has rank 4, but needs one axis for each of 'shd' (prepare_attention_c1)}}
  %r:3 = lowp.prepare_attention %x, %x, %x layout(thd)
      : (!x, !x, !x) -> !q, !q, !x
  return
}

// -----

!p = tensor<1x5xi32>
!t = tensor<9x4xf32>
!x = tensor<1x2x4x8xf16>
!q = !lowp.qtensor<1x2x4x8xi8, block = [1, 1, 1, *], scale = f32>
func.func @prepare_attention_c2(%x: !x, %p: !p, %t: !t) {
  // expected-error @+1 {{'s' has size 4 in q but size 5 in query_positions (prepare_attention_c2)}}
  %r:3 = lowp.prepare_attention %x, %x, %x rope(%t, %t : !t, !t)
      query_positions(%p : !p) key_positions(%p : !p)
      : (!x, !x, !x) -> !q, !q, !x
  return
}

// -----

!x = tensor<1x2x4x?xf16>
!q = !lowp.qtensor<1x2x4x8xi8, block = [1, 1, 1, *], scale = f32>
func.func @dynamic_head(%x: !x) {
  // expected-error @+1 {{needs a static last axis of at least 1}}
  %r:3 = lowp.prepare_attention %x, %x, %x
      : (!x, !x, !x) -> !q, !q, !x
  return
}

// -----

!p = tensor<1x4xi32>
!t = tensor<9x8xf32>
!x = tensor<1x2x4x8xf16>
!q = !lowp.qtensor<1x2x4x8xi8, block = [1, 1, 1, *], scale = f32>
func.func @angles_twice(%x: !x, %p: !p, %t: !t) {
  // expected-error @+1 {{give each angle once (prepare_attention_c3)}}
  %r:3 = lowp.prepare_attention %x, %x, %x rope(%t, %t : !t, !t)
      query_positions(%p : !p) key_positions(%p : !p)
      : (!x, !x, !x) -> !q, !q, !x
  return
}

// -----

!p = tensor<1x4xi32>
!t = tensor<0x4xf32>
!x = tensor<1x2x4x8xf16>
!q = !lowp.qtensor<1x2x4x8xi8, block = [1, 1, 1, *], scale = f32>
func.func @no_angles(%x: !x, %p: !p, %t: !t) {
  // expected-error @+1 {{has no rows in cos and sin}}
  %r:3 = lowp.prepare_attention %x, %x, %x rope(%t, %t : !t, !t)
      query_positions(%p : !p) key_positions(%p : !p)
      : (!x, !x, !x) -> !q, !q, !x
  return
}

// -----

!x = tensor<1x2x4x8xf64>
!q = !lowp.qtensor<1x2x4x8xi8, block = [1, 1, 1, *], scale = f32>
func.func @doubles(%x: !x) {
  // expected-error @+1 {{q has elements of type 'f64' (prepare_attention_c4)}}
  %r:3 = lowp.prepare_attention %x, %x, %x
      : (!x, !x, !x) -> !q, !q, !x
  return
}

// -----

!p = tensor<1x4xi64>
!t = tensor<9x4xf32>
!x = tensor<1x2x4x8xf16>
!q = !lowp.qtensor<1x2x4x8xi8, block = [1, 1, 1, *], scale = f32>
func.func @long_positions(%x: !x, %p: !p, %t: !t) {
  // expected-error @+1 {{query_positions has elements of type 'i64' (prepare_attention_c4); use i32}}
  %r:3 = lowp.prepare_attention %x, %x, %x rope(%t, %t : !t, !t)
      query_positions(%p : !p) key_positions(%p : !p)
      : (!x, !x, !x) -> !q, !q, !x
  return
}

// -----

!p = tensor<1x4xi32>
!t = tensor<9x4xf32>
!x = tensor<1x2x4x8xf16>
!q = !lowp.qtensor<1x2x4x8xi8, block = [1, 1, 1, *], scale = f32>
func.func @rope_without_positions(%x: !x, %p: !p, %t: !t) {
  // expected-error @+1 {{has rope, so give it cos, sin, query_positions and key_positions}}
  %r:3 = lowp.prepare_attention %x, %x, %x rope(%t, %t : !t, !t)
      key_positions(%p : !p)
      : (!x, !x, !x) -> !q, !q, !x
  return
}

// -----

!x = tensor<1x2x4x8xf16>
!q = !lowp.qtensor<1x2x4x8xi8, block = [1, 1, 1, *], scale = f32>
func.func @interleaved_alone(%x: !x) {
  // expected-error @+1 {{is interleaved, but has no rope}}
  %r:3 = lowp.prepare_attention %x, %x, %x interleaved
      : (!x, !x, !x) -> !q, !q, !x
  return
}

// -----

!x = tensor<1x2x4x8xf16>
!q = !lowp.qtensor<1x2x4x8xi8, block = [1, 1, 1, *], scale = f32>
func.func @short_mean(%x: !x) {
  // expected-error @+1 {{the mean has elements of type 'f16'}}
  %r:4 = lowp.prepare_attention %x, %x, %x
      : (!x, !x, !x) -> !q, !q, !x, tensor<1x2x8xf16>
  return
}

// -----

!x = tensor<1x2x4x8xf16>
!q = !lowp.qtensor<1x2x4x8xi8, block = [1, 1, 1, *], scale = f32>
func.func @other_plain_values(%x: !x) {
  // expected-error @+1 {{the new v is a plain tensor, so give it the type of v (prepare_attention_c5)}}
  %r:3 = lowp.prepare_attention %x, %x, %x
      : (!x, !x, !x) -> !q, !q, tensor<1x2x4x8xbf16>
  return
}

// -----

!x = tensor<1x2x4x8xf16>
!q = !lowp.qtensor<1x2x4x8xi4, block = [1, 1, 1, *], scale = f32>
func.func @four_bits(%x: !x) {
  // expected-error @+1 {{the new q needs f8E4M3FN, f8E5M2 or i8 codes}}
  %r:3 = lowp.prepare_attention %x, %x, %x
      : (!x, !x, !x) -> !q, !q, !x
  return
}

// -----

!x = tensor<1x2x4x8xf16>
!q = !lowp.qtensor<1x2x4x8xi8, block = [1, 1, 2, *], scale = f32>
func.func @blocks_of_tokens(%x: !x) {
  // expected-error @+1 {{the new q needs a scale for each token of each head}}
  %r:3 = lowp.prepare_attention %x, %x, %x
      : (!x, !x, !x) -> !q, !q, !x
  return
}

// -----

!x = tensor<3x16xf16>
!c = tensor<4x16x2x8xf16>
func.func @append_c1(%x: !x, %c: !c, %s: tensor<3xi32>) {
  // expected-error @+1 {{tokens has rank 2, but needs one axis for each of 'tgd' (append_c1)}}
  %r = lowp.append %x to %c slots(%s : tensor<3xi32>) : !x -> !c
  return
}

// -----

!x = tensor<3x2x8xf16>
!c = tensor<4x16x2x8xf16>
func.func @append_c2(%x: !x, %c: !c, %s: tensor<2xi32>) {
  // expected-error @+1 {{'t' has size 3 in tokens but size 2 in slots (append_c2)}}
  %r = lowp.append %x to %c slots(%s : tensor<2xi32>) : !x -> !c
  return
}

// -----

!x = tensor<3x2x8xi8>
!c = tensor<4x16x2x8xf16>
func.func @integer_tokens(%x: !x, %c: !c, %s: tensor<3xi32>) {
  // expected-error @+1 {{tokens has elements of type 'i8' (append_c3)}}
  %r = lowp.append %x to %c slots(%s : tensor<3xi32>) : !x -> !c
  return
}

// -----

!x = tensor<3x2x8xf16>
!c = tensor<4x16x2x8xf16>
func.func @long_slots(%x: !x, %c: !c, %s: tensor<3xi64>) {
  // expected-error @+1 {{slots has elements of type 'i64' (append_c3); use i32}}
  %r = lowp.append %x to %c slots(%s : tensor<3xi64>) : !x -> !c
  return
}

// -----

!x = tensor<3x2x8xf16>
!c = tensor<4x16x2x8xf32>
func.func @append_c4(%x: !x, %c: !c, %s: tensor<3xi32>) {
  // expected-error @+1 {{(append_c4); use f16, bf16, or a qtensor}}
  %r = lowp.append %x to %c slots(%s : tensor<3xi32>) : !x -> !c
  return
}

// -----

!x = tensor<3x2x8xf16>
!c = !lowp.qtensor<4x16x2x8xi8, block = [*, *, *, *], scale = f32>
func.func @append_c5(%x: !x, %c: !c, %s: tensor<3xi32>) {
  // expected-error @+1 {{(append_c5); leave the rule out}}
  %r = lowp.append %x to %c slots(%s : tensor<3xi32>) rule(absmax) : !x -> !c
  return
}

// -----

// expected-error @+1 {{argument 0 needs the number of one of the function's 1 results}}
func.func private @tie_without_a_number(tensor<4xf32> {lowp.inplace}) -> tensor<4xf32>

// -----

// expected-error @+1 {{argument 0 needs the number of one of the function's 1 results}}
func.func private @tie_out_of_range(tensor<4xf32> {lowp.inplace = -1}) -> tensor<4xf32>

// -----

// expected-error @+1 {{argument 0 is tied to result 0, a 'tensor<4xf32>'; give them one type}}
func.func private @tie_of_two_types(tensor<?xf32> {lowp.inplace = 0}) -> tensor<4xf32>

// -----

// expected-error @+1 {{a weight never changes; drop one}}
func.func private @tied_weight(tensor<4xf32> {lowp.inplace = 0, lowp.weight}) -> tensor<4xf32>

// -----

// expected-error @+1 {{argument 1 is tied to result 0, as argument 0 is}}
func.func private @tied_twice(tensor<4xf32> {lowp.inplace = 0}, tensor<4xf32> {lowp.inplace = 0}) -> tensor<4xf32>

// -----

// expected-error @+1 {{only a ranked tensor or a qtensor can be updated}}
func.func private @tied_scalar(f32 {lowp.inplace = 0}) -> f32
