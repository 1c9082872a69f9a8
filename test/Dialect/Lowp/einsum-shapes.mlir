// Each result type here is the only static one that its equation accepts.
// RUN: lowp-opt %s | lowp-opt | FileCheck %s

// CHECK-LABEL: func @implicit_output_is_in_ascii_order
// CHECK: lowp.einsum "ba,aC"
func.func @implicit_output_is_in_ascii_order(%a: tensor<2x3xf32>, %b: tensor<3x5xf32>) {
  %y = lowp.einsum "ba,aC" %a, %b : (tensor<2x3xf32>, tensor<3x5xf32>) -> tensor<5x2xf32>
  return
}

// CHECK-LABEL: func @ellipsis_aligns_right_and_broadcasts
// CHECK: lowp.einsum " m ... k , ...k "
func.func @ellipsis_aligns_right_and_broadcasts(%a: tensor<2x3x1x5xf32>, %b: tensor<4x5xf32>) {
  %y = lowp.einsum " m ... k , ...k " %a, %b : (tensor<2x3x1x5xf32>, tensor<4x5xf32>) -> tensor<3x4x2xf32>
  return
}

// CHECK-LABEL: func @one_broadcasts_to_empty
func.func @one_broadcasts_to_empty(%a: tensor<1xi8>, %b: tensor<0xui4>) {
  %y = lowp.einsum "i,i->i" %a, %b : (tensor<1xi8>, tensor<0xui4>) -> tensor<0xi32>
  return
}

// CHECK-LABEL: func @a_static_size_decides_a_dynamic_one
func.func @a_static_size_decides_a_dynamic_one(%a: tensor<?xf16>, %b: tensor<1xbf16>, %c: tensor<6xf32>) {
  %y = lowp.einsum "i,i,i->i" %a, %b, %c : (tensor<?xf16>, tensor<1xbf16>, tensor<6xf32>) -> tensor<6xf32>
  return
}

// CHECK-LABEL: func @schedule_is_kept
// CHECK: lowp.einsum "ii" %{{.*}} {lowp.schedule = "anything"}
func.func @schedule_is_kept(%a: tensor<3x3xf32>) {
  %y = lowp.einsum "ii" %a {lowp.schedule = "anything"} : (tensor<3x3xf32>) -> tensor<f32>
  return
}
