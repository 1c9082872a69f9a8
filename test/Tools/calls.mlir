// The entry runs, and not a function that it calls, with or without a GPU.

// RUN: lowp-run %s --target ref --entry outer | FileCheck %s --check-prefix=OUTER
// RUN: lowp-run %s --target sm_80 --device sim --entry outer | FileCheck %s --check-prefix=OUTER
// OUTER: result 0: tensor<2xf32> = 12 20

// RUN: lowp-run %s --target sm_80 --device sim --entry outer --check | FileCheck %s --check-prefix=CHECKED
// CHECKED: check: result 0

// RUN: lowp-run %s --target ref --entry hidden | FileCheck %s --check-prefix=HIDDEN
// RUN: lowp-run %s --target sm_80 --device sim --entry hidden | FileCheck %s --check-prefix=HIDDEN
// HIDDEN: result 0: tensor<2xf32> = 3 5

// RUN: lowp-compile %s --target sm_80 --entry outer | FileCheck %s --check-prefix=PTX --implicit-check-not=.entry
// PTX: .entry outer_

// With no @main, the only public function is the default.
// RUN: sed 's/func.func @inner/func.func private @inner/' %s | lowp-run - --target ref | FileCheck %s --check-prefix=OUTER

func.func private @hidden() -> tensor<2xf32> {
  %x = arith.constant dense<[3.0, 5.0]> : tensor<2xf32>
  return %x : tensor<2xf32>
}

func.func @inner() -> tensor<2xf32> {
  %x = call @hidden() : () -> tensor<2xf32>
  %y = arith.addf %x, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}

func.func @outer() -> tensor<2xf32> {
  %x = call @inner() : () -> tensor<2xf32>
  %y = arith.addf %x, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}
