// RUN: lowp-opt %s --split-input-file --lowp-expand-stores --lowp-specialize-warps \
// RUN:   --lowp-overlap-launches --verify-diagnostics | lowp-opt --split-input-file | FileCheck %s

#boxes = #lowp_tile.memory<offsets = [[0, 0, 1], [0, 0, 2], [0, 0, 4], [0, 0, 8], [0, 1, 0], [0, 2, 0], [0, 4, 8]], strides = [0, 128, 1024]>
#line = #lowp_tile.memory<offsets = [[1], [2], [4], [8], [16], [32]], strides = [64]>
#sums = #lowp_tile.layout<registers = [[0, 0, 1], [0, 8, 0], [0, 0, 8], [0, 0, 16], [0, 0, 32]], lanes = [[0, 0, 2], [0, 0, 4], [0, 1, 0], [0, 2, 0], [0, 4, 0]], warps = [[0, 16, 0], [0, 32, 0]], repeats = [1, 1, 1]>
#two = #lowp_tile.layout<registers = [], lanes = [[1], [2], [4], [8], [16]], warps = [[32]], repeats = [1]>
!box = !lowp_tile.shared<1x64x16xf16, #boxes>
!sums = tensor<1x64x64xf32, #sums>

// A slot is full after the bulk thread and two staging warps, and empty after four warps of two blocks.
// CHECK-LABEL: func @each_role_walks_the_loop(
// CHECK-SAME:    lowp_tile.overlaps, lowp_tile.producer_threads = 128
// CHECK:         lowp_tile.init_phases %[[BARRIERS:[^ ]+]] [3, 8, 3, 8]
// CHECK:         lowp_tile.await_launches
// CHECK-NEXT:    lowp_tile.roles attributes {registers = 40 : i32} compute
// CHECK:           scf.for
// CHECK-NOT:         lowp_tile.load
// CHECK:             lowp_tile.await_phase %[[BARRIERS]]
// CHECK:             lowp_tile.group_mma
// CHECK-NEXT:        lowp_tile.signal cluster %[[BARRIERS]]
// CHECK:           lowp_tile.await_sent
// CHECK:           lowp_tile.write
// CHECK-NEXT:      lowp_tile.publish
// CHECK-NEXT:      lowp_tile.barrier
// CHECK-NEXT:      lowp_tile.send_box
// CHECK:         bulk
// CHECK:           scf.for
// CHECK:             lowp_tile.await_phase
// CHECK:             lowp_tile.signal bytes {{.+}} {bytes = 2048 : i32}
// CHECK:             lowp_tile.copy_box {{.+}} {multicast}
// CHECK:           scf.for
// CHECK:             lowp_tile.await_phase
// CHECK:         tiles
// CHECK:           scf.for
// CHECK:             lowp_tile.load
// CHECK:             lowp_tile.await_phase
// CHECK:             lowp_tile.write
// CHECK-NEXT:        lowp_tile.signal warp
module attributes {lowp.target = "sm_90a"} {
  func.func @each_role_walks_the_loop(%in: !llvm.ptr, %out: !llvm.ptr, %scales: !llvm.ptr<1>, %steps: i32)
      attributes {lowp_tile.threads = 128, lowp_tile.cluster = 2} {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %zeros = arith.constant dense<0.0> : !sums
    %total = scf.for %step = %c0 to %steps step %c1 iter_args(%sums = %zeros) -> !sums : i32 {
      %box = lowp_tile.fetch_box %in[%c0, %step] {multicast} : !box
      %index = lowp_tile.iota 0 : tensor<64xi32, #two>
      %scale = lowp_tile.load %scales[%index] : tensor<64xi32, #two> -> tensor<64xf32, #two>
      %staged = lowp_tile.stage %scale : tensor<64xf32, #two> -> !lowp_tile.shared<64xf32, #line>
      %next = lowp_tile.group_mma "wgmma.k16.f16" %box [0, 0, 0], %box [0, 0, 0], %sums depth 16
          : (!box, !box, !sums) -> !sums
      scf.yield %next : !sums
    } {lowp_tile.stages = 2}
    %half = arith.truncf %total : !sums to tensor<1x64x64xf16, #sums>
    lowp_tile.store_box %half, %out[%c0, %c0] : tensor<1x64x64xf16, #sums>
    return
  }
}

// -----

#boxes = #lowp_tile.memory<offsets = [[0, 0, 1], [0, 0, 2], [0, 0, 4], [0, 0, 8], [0, 1, 0], [0, 2, 0], [0, 4, 8]], strides = [0, 128, 1024]>
func.func @a_producer_cannot_know_what_a_loop_carries(%in: !llvm.ptr, %steps: i32)
    attributes {lowp_tile.threads = 128} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  // expected-error @below {{a pipelined fetch depends on this value}}
  scf.for %step = %c0 to %steps step %c1 iter_args(%row = %c0) -> i32 : i32 {
    %box = lowp_tile.fetch_box %in[%c0, %row] : !lowp_tile.shared<1x64x16xf16, #boxes>
    scf.yield %step : i32
  }
  return
}

// -----

#plain = #lowp_tile.memory<offsets = [[0, 0, 1], [0, 0, 2], [0, 0, 4], [0, 0, 8]], strides = [0, 16, 16]>
func.func @boxes_are_swizzled(%in: !llvm.ptr, %at: i32) attributes {lowp_tile.threads = 128} {
  // expected-error @below {{needs a buffer with the swizzle of bulk copies}}
  %box = lowp_tile.fetch_box %in[%at, %at] : !lowp_tile.shared<1x64x16xf16, #plain>
  return
}

// -----

#boxes = #lowp_tile.memory<offsets = [[0, 0, 1], [0, 0, 2], [0, 0, 4], [0, 0, 8], [0, 1, 0], [0, 2, 0], [0, 4, 8]], strides = [0, 128, 1024]>
func.func @one_ring_of_two_shapes(%in: !llvm.ptr, %at: i32, %again: i1) attributes {lowp_tile.threads = 128} {
  %box = lowp_tile.fetch_box %in[%at, %at] {lowp_tile.ring = array<i64: 0, 2>} : !lowp_tile.shared<1x64x16xf16, #boxes>
  scf.if %again {
    // expected-error @below {{shares a ring with other fetches than those of an earlier block}}
    %other = lowp_tile.fetch_box %in[%at, %at] {lowp_tile.ring = array<i64: 0, 2>} : !lowp_tile.shared<1x64x16xbf16, #boxes>
  }
  return
}
