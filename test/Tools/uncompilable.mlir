// An op that has no kernel gets an error at its own line, and nothing is written.

// RUN: rm -rf %t && split-file %s %t
// RUN: not lowp-compile %t/loop.mlir --raise --target sm_89 -o %t/out 2>&1 | FileCheck %s --check-prefix=LOOP
// RUN: not lowp-compile %t/scatter.mlir --raise --target sm_89 -o %t/out 2>&1 | FileCheck %s --check-prefix=SCATTER
// RUN: not lowp-compile %t/argmax.mlir --raise --target sm_89 -o %t/out 2>&1 | FileCheck %s --check-prefix=ARGMAX
// RUN: not lowp-compile %t/assertion.mlir --target sm_89 -o %t/out 2>&1 | FileCheck %s --check-prefix=ASSERTION
// RUN: not lowp-compile %t/softmax.mlir --target sm_89 -o %t/out 2>&1 | FileCheck %s --check-prefix=SOFTMAX
// RUN: not lowp-compile %t/modulo.mlir --target sm_89 -o %t/out 2>&1 | FileCheck %s --check-prefix=MODULO
// RUN: not ls %t/out

// LOOP: loop.mlir:4:8: error: {{.*}}scf.for
// SCATTER: scatter.mlir:2:8: error: {{.*}}tensor.scatter
// ARGMAX: argmax.mlir:2:8: error: {{.*}}this reduction has no kernel
// ASSERTION: assertion.mlir:2:8: error: {{.*}}nothing uses a result of it
// SOFTMAX: softmax.mlir:2:8: error: {{.*}}'linalg.softmax' has no kernel
// MODULO: modulo.mlir:2:8: error: {{.*}}is indexed by

//--- assertion.mlir
func.func @main(%x: tensor<8xi1>) -> tensor<8xi1> {
  %y = linalg.map ins(%x : tensor<8xi1>) outs(%x : tensor<8xi1>) (%bit: i1, %unused: i1) {
    cf.assert %bit, "false"
    linalg.yield %bit : i1
  }
  return %x : tensor<8xi1>
}

//--- softmax.mlir
func.func @main(%x: tensor<8xi32>) -> tensor<8xi32> {
  %y = linalg.softmax dimension(0) ins(%x : tensor<8xi32>) outs(%x : tensor<8xi32>) -> tensor<8xi32>
  return %y : tensor<8xi32>
}

//--- modulo.mlir
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i mod 0)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]} ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    linalg.yield %sum : f32
  } -> tensor<?xf32>
  return %y : tensor<?xf32>
}

//--- loop.mlir
func.func @main(%x: tensor<9xf32>) -> tensor<9xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %c1 step %c1 iter_args(%z = %x) -> tensor<9xf32> {
    %twice = arith.addf %z, %z : tensor<9xf32>
    scf.yield %twice : tensor<9xf32>
  }
  return %y : tensor<9xf32>
}

//--- scatter.mlir
func.func @main(%x: tensor<2xf32>, %into: tensor<9xf32>, %at: tensor<2x1xi32>) -> tensor<9xf32> {
  %y = tensor.scatter %x into %into[%at] scatter_dims([0]) unique
      : (tensor<2xf32>, tensor<9xf32>, tensor<2x1xi32>) -> tensor<9xf32>
  return %y : tensor<9xf32>
}

//--- argmax.mlir
func.func @main(%x: tensor<4x9xf32>) -> tensor<4xi32> {
  %y = tosa.argmax %x {axis = 1 : i32} : (tensor<4x9xf32>) -> tensor<4xi32>
  return %y : tensor<4xi32>
}
