// RUN: lowp-opt %s --split-input-file --lowp-expand-math --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func @leaves_no_library_call(
// CHECK-NOT:     math.{{exp|tanh|erf|log|powf|sin}}
// CHECK:         return
func.func @leaves_no_library_call(%x: f32) -> f32 {
  %a = math.exp %x : f32
  %b = math.tanh %a : f32
  %c = math.erf %b : f32
  %d = math.log %c : f32
  %e = math.powf %d, %x : f32
  %f = math.sin %e : f32
  return %f : f32
}

// -----

// CHECK-LABEL: func @halves_go_through_f32(
// CHECK-SAME:    %[[X:[^:]+]]:
// CHECK:         %[[WIDE:.+]] = arith.extf %[[X]] : bf16 to f32
// CHECK:         %[[ROOT:.+]] = math.sqrt %[[WIDE]] : f32
// CHECK:         %[[Y:.+]] = arith.truncf %[[ROOT]] : f32 to bf16
// CHECK:         return %[[Y]]
func.func @halves_go_through_f32(%x: bf16) -> bf16 {
  %y = math.sqrt %x : bf16
  return %y : bf16
}

// -----

// CHECK-LABEL: func @fma_keeps_its_one_rounding(
// CHECK-NEXT:    math.fma {{.+}} : f16
func.func @fma_keeps_its_one_rounding(%x: f16) -> f16 {
  %y = math.fma %x, %x, %x : f16
  return %y : f16
}

// -----

// CHECK-LABEL: func @a_cube_needs_no_logarithm(
// CHECK-NOT:     f64 to
// CHECK:         %[[SQUARE:.+]] = arith.mulf %[[X:.+]], %[[X]]
// CHECK:         %[[CUBE:.+]] = arith.mulf %[[SQUARE]], %[[X]]
// CHECK:         return %[[CUBE]]
func.func @a_cube_needs_no_logarithm(%x: f32) -> f32 {
  %three = arith.constant 3.0 : f32
  %y = math.powf %x, %three : f32
  return %y : f32
}

// -----

func.func @double(%x: f64) -> f64 {
  // expected-error @+2 {{'math.exp' on 'f64' has no instruction and no expansion}}
  // expected-note @+1 {{--target ref}}
  %y = math.exp %x : f64
  return %y : f64
}

// -----

func.func @inexact_remainder(%x: f32, %y: f32) -> f32 {
  // expected-error @+2 {{'arith.remf' on 'f32' has no instruction}}
  // expected-note @+1 {{--target ref}}
  %z = arith.remf %x, %y : f32
  return %z : f32
}

// -----

func.func @directed_rounding(%x: f32) -> f16 {
  // expected-error @+2 {{'arith.truncf' on 'f32' has no instruction}}
  // expected-note @+1 {{--target ref}}
  %y = arith.truncf %x upward : f32 to f16
  return %y : f16
}
