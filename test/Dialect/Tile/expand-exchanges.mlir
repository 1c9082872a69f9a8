// RUN: lowp-opt %s --lowp-expand-exchanges | FileCheck %s

#rows = #lowp_tile.layout<registers = [[1, 0], [2, 0], [4, 0], [8, 0]], lanes = [[0, 1], [0, 2], [0, 4], [0, 8], [0, 16]], warps = [[16, 0]], repeats = [1, 1]>
#renamed = #lowp_tile.layout<registers = [[8, 0], [4, 0], [2, 0], [1, 0]], lanes = [[0, 1], [0, 2], [0, 4], [0, 8], [0, 16]], warps = [[16, 0]], repeats = [1, 1]>
#columns = #lowp_tile.layout<registers = [[0, 1], [0, 2], [0, 4], [0, 8]], lanes = [[1, 0], [2, 0], [4, 0], [8, 0], [16, 0]], warps = [[0, 16]], repeats = [1, 1]>
#row = #lowp_tile.layout<registers = [], lanes = [[0, 1], [0, 2], [0, 4], [0, 8], [0, 16]], warps = [[0, 0]], repeats = [1, 1]>
!tile = tensor<32x32xf32, #rows>

// CHECK: #[[XOR:.+]] = #lowp_tile.memory<offsets = {{\[}}[0, 1], [0, 2], [0, 4], [0, 8], [0, 16], [1, 1], [2, 2], [4, 4], [8, 8], [16, 16]],

// CHECK-LABEL: func @transposes_through_a_swizzle(
// CHECK-NEXT:    %[[BUFFER:.+]] = lowp_tile.alloc : !lowp_tile.shared<32x32xf32, #[[XOR]]>
// CHECK-NEXT:    lowp_tile.write %{{.+}}, %[[BUFFER]]
// CHECK-NEXT:    lowp_tile.barrier
// CHECK-NEXT:    lowp_tile.read %[[BUFFER]]
func.func @transposes_through_a_swizzle(%x: !tile) {
  %y = lowp_tile.convert %x : !tile -> tensor<32x32xf32, #columns>
  return
}

// CHECK-LABEL: func @renames_registers_in_place(
// CHECK-NEXT:    lowp_tile.convert
func.func @renames_registers_in_place(%x: !tile) {
  %y = lowp_tile.convert %x : !tile -> tensor<32x32xf32, #renamed>
  return
}

// CHECK-LABEL: func @gathers_warps_before_reducing(
// CHECK:         %[[ALL:.+]] = lowp_tile.read
// CHECK-NEXT:    lowp_tile.reduce add %[[ALL]] along 0
func.func @gathers_warps_before_reducing(%x: !tile) {
  %y = lowp_tile.reduce add %x along 0 : !tile -> tensor<1x32xf32, #row>
  return
}
