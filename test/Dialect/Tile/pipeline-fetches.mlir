// RUN: lowp-opt %s --split-input-file --verify-diagnostics --lowp-pipeline-fetches | FileCheck %s

#copy = #lowp_tile.layout<registers = [[1], [2]], lanes = [[4], [8], [16], [32], [64]], warps = [], repeats = [1]>
#plain = #lowp_tile.memory<offsets = [], strides = [1]>
!offsets = tensor<128xi32, #copy>
!buffer = !lowp_tile.shared<128xf32, #plain>

// CHECK-LABEL: func @runs_ahead(
// CHECK:         %[[RING:.+]] = lowp_tile.alloc : !lowp_tile.shared<2048xi8,
// CHECK:         scf.for
// CHECK:           lowp_tile.copy_async
// CHECK:           lowp_tile.commit
// CHECK:         scf.for %{{.+}} iter_args(%[[READ:[^ ]+]] = %{{[^,]+}}, %[[FILL:[^ ]+]] =
// CHECK-NEXT:      lowp_tile.wait 2
// CHECK-NEXT:      lowp_tile.barrier
// CHECK:           %[[EXISTS:.+]] = arith.cmpi slt
// CHECK:           %[[TARGET:.+]] = lowp_tile.view %[[RING]][%[[FILL]]]
// CHECK:           lowp_tile.copy_async {{.+}} to %[[TARGET]] when %[[EXISTS]]
// CHECK:           lowp_tile.commit
// CHECK:           %[[SOURCE:.+]] = lowp_tile.view %[[RING]][%[[READ]]]
// CHECK:           lowp_tile.read %[[SOURCE]]
// CHECK:           scf.yield %{{[^,]+}}, %[[READ]]
func.func @runs_ahead(%base: !llvm.ptr<1>, %begin: i64, %end: i64, %step: i64) {
  %offsets = lowp_tile.iota 0 : !offsets
  scf.for %i = %begin to %end step %step : i64 {
    %here = llvm.getelementptr %base[%i] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
    %buffer = lowp_tile.fetch %here[%offsets] : !offsets -> !buffer
    %tile = lowp_tile.read %buffer [0] : !buffer -> tensor<128xf32, #copy>
  } {lowp_tile.stages = 4}
  return
}

// CHECK-LABEL: func @waits_at_once_outside_a_loop(
// CHECK:         %[[BUFFER:.+]] = lowp_tile.alloc
// CHECK:         lowp_tile.copy_async {{.+}} to %[[BUFFER]]
// CHECK-NEXT:    lowp_tile.commit
// CHECK-NEXT:    lowp_tile.wait 0
// CHECK-NEXT:    lowp_tile.barrier
// CHECK-NEXT:    lowp_tile.read %[[BUFFER]]
func.func @waits_at_once_outside_a_loop(%base: !llvm.ptr<1>, %offsets: !offsets) {
  %buffer = lowp_tile.fetch %base[%offsets] : !offsets -> !buffer
  %tile = lowp_tile.read %buffer [0] : !buffer -> tensor<128xf32, #copy>
  return
}

// -----

#copy = #lowp_tile.layout<registers = [[1], [2]], lanes = [[4], [8], [16], [32], [64]], warps = [], repeats = [1]>
!offsets = tensor<128xi32, #copy>
!buffer = !lowp_tile.shared<128xi32, #lowp_tile.memory<offsets = [], strides = [1]>>

func.func @cannot_chase_pointers(%base: !llvm.ptr<1>, %first: !offsets, %n: i32) {
  // expected-error @below {{a pipelined fetch depends on this value, which is not known before its trip}}
  scf.for %i = %n to %n step %n iter_args(%offsets = %first) -> !offsets : i32 {
    %buffer = lowp_tile.fetch %base[%offsets] : !offsets -> !buffer
    %next = lowp_tile.read %buffer [0] : !buffer -> !offsets
    scf.yield %next : !offsets
  } {lowp_tile.stages = 2}
  return
}
