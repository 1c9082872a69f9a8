// RUN: lowp-opt %s --canonicalize | FileCheck %s

!q = !lowp.qtensor<?x6xi4, block = [1, 3], scale = f16>
!fours = !lowp.qtensor<?x6xi4, block = [1, 4], scale = f16>
!codes = tensor<?x6xi4>
!scale = tensor<?x2xf16>

// CHECK-LABEL: func @parts_of_an_assemble(
// CHECK-SAME:    %[[CODES:[^:]+]]: {{[^%]+}}%[[SCALE:[^:]+]]:
// CHECK-NEXT:    return %[[CODES]], %[[SCALE]]
func.func @parts_of_an_assemble(%c: !codes, %s: !scale) -> (!codes, !scale) {
  %q = lowp.assemble %c, %s : (!codes, !scale) -> !q
  %parts:2 = lowp.disassemble %q : !q -> (!codes, !scale)
  return %parts#0, %parts#1 : !codes, !scale
}

// CHECK-LABEL: func @reassembled(
// CHECK-SAME:    %[[Q:[^:]+]]:
// CHECK-NEXT:    return %[[Q]]
func.func @reassembled(%q: !q) -> !q {
  %c, %s = lowp.disassemble %q : !q -> (!codes, !scale)
  %same = lowp.assemble %c, %s : (!codes, !scale) -> !q
  return %same : !q
}

// CHECK-LABEL: func @keeps_other_blocks_and_other_scales
// CHECK-DAG:     %[[BLOCKS:.+]] = lowp.assemble {{.*}} block = [1, 4]
// CHECK-DAG:     %[[SCALES:.+]] = lowp.assemble {{.*}} block = [1, 3]
// CHECK:         return %[[BLOCKS]], %[[SCALES]]
func.func @keeps_other_blocks_and_other_scales(%q: !q, %t: !scale) -> (!fours, !q) {
  %c, %s = lowp.disassemble %q : !q -> (!codes, !scale)
  %blocks = lowp.assemble %c, %s : (!codes, !scale) -> !fours
  %scales = lowp.assemble %c, %t : (!codes, !scale) -> !q
  return %blocks, %scales : !fours, !q
}

// CHECK-LABEL: func @only_a_static_size_folds
// CHECK-DAG:     %[[SIX:.+]] = arith.constant 6 : index
// CHECK-DAG:     %[[ROWS:.+]] = lowp.dim %{{.+}}, 0
// CHECK:         return %[[ROWS]], %[[SIX]]
func.func @only_a_static_size_folds(%q: !q) -> (index, index) {
  %rows = lowp.dim %q, 0 : !q
  %columns = lowp.dim %q, 1 : !q
  return %rows, %columns : index, index
}

// CHECK-LABEL: func @keeps_both_round_trips
// CHECK:         %[[Q:.+]] = lowp.quantize
// CHECK:         %[[Y:.+]] = lowp.dequantize %[[Q]]
// CHECK:         %[[P:.+]] = lowp.quantize %[[Y]]
// CHECK:         return %[[Y]], %[[P]]
func.func @keeps_both_round_trips(%x: tensor<?x6xf32>) -> (tensor<?x6xf32>, !q) {
  %q = lowp.quantize %x rule(absmax) : tensor<?x6xf32> -> !q
  %y = lowp.dequantize %q : !q -> tensor<?x6xf32>
  %p = lowp.quantize %y rule(absmax) : tensor<?x6xf32> -> !q
  return %y, %p : tensor<?x6xf32>, !q
}
