// RUN: lowp-opt %s --split-input-file --lowp-inline-calls --verify-diagnostics | FileCheck %s

// CHECK-NOT:   @negate
// CHECK-LABEL: func @nested(
// CHECK-SAME:    %[[X:[^:]+]]:
// CHECK-NEXT:    %[[ONCE:.+]] = arith.negf %[[X]]
// CHECK-NEXT:    %[[TWICE:.+]] = arith.negf %[[ONCE]]
// CHECK-NEXT:    return %[[TWICE]], %[[X]]
func.func private @negate(%x: f32) -> f32 {
  %y = arith.negf %x : f32
  return %y : f32
}
func.func private @negate_twice(%x: f32) -> (f32, f32) {
  %y = call @negate(%x) : (f32) -> f32
  %z = call @negate(%y) : (f32) -> f32
  return %z, %x : f32, f32
}
func.func @nested(%x: f32) -> (f32, f32) {
  %y:2 = call @negate_twice(%x) : (f32) -> (f32, f32)
  return %y#0, %y#1 : f32, f32
}

// -----

func.func private @external()
func.func @main() {
  // expected-error @+1 {{cannot inline @external, which has no body}}
  call @external() : () -> ()
  return
}

// -----

func.func private @forever() {
  // expected-error @+1 {{the calls are recursive or come to more than 200000 ops}}
  call @forever() : () -> ()
  return
}
func.func @main() {
  call @forever() : () -> ()
  return
}
