// RUN: lowp-opt %s --split-input-file --verify-diagnostics

!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @digit(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{unexpected '1' at character 2 (einsum_c1)}}
  %y = lowp.einsum "m1,n1->mn" %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xf16>
  return
}

// -----
!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @split_arrow(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{unexpected '-' at character 6 (einsum_c1)}}
  %y = lowp.einsum "mk,nk- >mn" %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xf16>
  return
}

// -----
!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @two_outputs(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{unexpected ',' at character 9 (einsum_c1)}}
  %y = lowp.einsum "mk,nk->m,n" %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xf16>
  return
}

// -----
!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @two_dots(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{unexpected '.' at character 1 (einsum_c1)}}
  %y = lowp.einsum "..k,nk->..n" %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xf16>
  return
}

// -----
!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @two_ellipses(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{second '...' in one term, at character 5 (einsum_c1)}}
  %y = lowp.einsum "...k...,nk" %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xf16>
  return
}

// -----
!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @too_long(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{257 characters, above the limit of 256 (einsum_c1)}}
  %y = lowp.einsum "mk,nk                                                                                                                                                                                                                                                            " %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xf16>
  return
}

// -----
!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @unknown_output_label(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{output label 'N' occurs in no operand (einsum_c1)}}
  %y = lowp.einsum "mk,nk->mN" %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xf16>
  return
}

// -----
!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @repeated_output_label(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{label 'm' occurs twice in the output (einsum_c1)}}
  %y = lowp.einsum "mk,nk->mm" %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xf16>
  return
}

// -----
!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @too_few_terms(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{1 input terms for 2 operands (einsum_c2)}}
  %y = lowp.einsum "mk->m" %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xf16>
  return
}

// -----
func.func @no_operands() {
  // expected-error @+1 {{has 0 operands, but takes 1 to 8 (einsum_c2)}}
  %y = lowp.einsum "->"  : () -> tensor<f32>
  return
}

// -----
func.func @nine_operands(%a: tensor<f32>) {
  // expected-error @+1 {{has 9 operands, but takes 1 to 8 (einsum_c2)}}
  %y = lowp.einsum ",,,,,,,," %a, %a, %a, %a, %a, %a, %a, %a, %a : (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return
}

// -----
!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @term_of_another_rank(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{term 'bmk' has 3 labels, but operand 0 has rank 2 (einsum_c3)}}
  %y = lowp.einsum "bmk,nk->mn" %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xf16>
  return
}

// -----
!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @ellipsis_of_negative_rank(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{term '...jnk' has 3 labels, but operand 1 has rank 2 (einsum_c3)}}
  %y = lowp.einsum "mk,...jnk->mn" %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xf16>
  return
}

// -----
func.func @operand_of_rank_nine(%a: tensor<1x1x1x1x1x1x1x1x1xf32>) {
  // expected-error @+1 {{operand 0 has rank 9, above the limit of 8 (einsum_c3)}}
  %y = lowp.einsum "...->" %a : (tensor<1x1x1x1x1x1x1x1x1xf32>) -> tensor<f32>
  return
}

// -----
func.func @output_of_rank_ten(%a: tensor<1x1x1x1x1xf32>) {
  // expected-error @+1 {{output has rank 10, above the limit of 8 (einsum_c3)}}
  %y = lowp.einsum "abcde,fghij" %a, %a : (tensor<1x1x1x1x1xf32>, tensor<1x1x1x1x1xf32>) -> tensor<f32>
  return
}

// -----
!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @sizes_differ(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{label 'k' has size 64 in operand 0 (axis 1) but size 7 in operand 1 (axis 0) (einsum_c4)}}
  %y = lowp.einsum "mk,kn->mn" %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xf16>
  return
}

// -----
!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @ellipsis_sizes_differ(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{axis 0 of '...' has size 2 in operand 0 (axis 0) but size 7 in operand 1 (axis 0) (einsum_c4)}}
  %y = lowp.einsum "...k,...k" %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xf16>
  return
}

// -----
func.func @diagonal_does_not_broadcast(%a: tensor<1x3xf32>) {
  // expected-error @+1 {{(einsum_c4); a diagonal needs equal sizes}}
  %y = lowp.einsum "ii->i" %a : (tensor<1x3xf32>) -> tensor<3xf32>
  return
}

// -----
!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @result_of_another_rank(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{result has rank 2, but the equation gives the shape [2] (einsum_c5)}}
  %y = lowp.einsum "mk,nk->m" %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xf16>
  return
}

// -----
!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @result_of_another_size(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{label 'n' has size 7 in the operands but size 2 in the result (einsum_c5)}}
  %y = lowp.einsum "mk,nk->nm" %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xf16>
  return
}

// -----
func.func @boolean_operand(%a: tensor<3xi1>) {
  // expected-error @+1 {{operand 0 has elements of type 'i1' (einsum_c6)}}
  %y = lowp.einsum "i->" %a : (tensor<3xi1>) -> tensor<f32>
  return
}

// -----
!q = !lowp.qtensor<7x64xi4, block = [1, 32], scale = f16>
func.func @integer_result_of_floats(%a: tensor<2x64xf16>, %b: !q) {
  // expected-error @+1 {{result has elements of type 'i32' (einsum_c7)}}
  %y = lowp.einsum "mk,nk->mn" %a, %b : (tensor<2x64xf16>, !q) -> tensor<2x7xi32>
  return
}
