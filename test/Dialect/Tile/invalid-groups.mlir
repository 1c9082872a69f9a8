// RUN: lowp-opt %s --split-input-file --verify-diagnostics

#boxes = #lowp_tile.memory<offsets = [[0, 0, 1], [0, 0, 2], [0, 0, 4], [0, 0, 8], [0, 1, 0], [0, 2, 0], [0, 4, 8]], strides = [0, 128, 1024]>
#sums = #lowp_tile.layout<registers = [[0, 0, 1], [0, 8, 0], [0, 0, 8], [0, 0, 16], [0, 0, 32]], lanes = [[0, 0, 2], [0, 0, 4], [0, 1, 0], [0, 2, 0], [0, 4, 0]], warps = [[0, 16, 0], [0, 32, 0]], repeats = [1, 1, 1]>
!box = !lowp_tile.shared<1x64x16xf16, #boxes>
!sums = tensor<1x64x64xf32, #sums>
func.func @used_in_flight(%box: !box) {
  // expected-error @below {{only one await_mma uses it}}
  %a = lowp_tile.group_mma "wgmma.k16.f16" %box [0, 0, 0], %box [0, 0, 0] depth 16 {async} : (!box, !box) -> !sums
  %twice = arith.addf %a, %a : !sums
  return
}

// -----

#boxes = #lowp_tile.memory<offsets = [[0, 0, 1], [0, 0, 2], [0, 0, 4], [0, 0, 8], [0, 1, 0], [0, 2, 0], [0, 4, 8]], strides = [0, 128, 1024]>
#sums = #lowp_tile.layout<registers = [[0, 0, 1], [0, 8, 0], [0, 0, 8], [0, 0, 16], [0, 0, 32]], lanes = [[0, 0, 2], [0, 0, 4], [0, 1, 0], [0, 2, 0], [0, 4, 0]], warps = [[0, 16, 0], [0, 32, 0]], repeats = [1, 1, 1]>
!box = !lowp_tile.shared<1x64x16xf16, #boxes>
!sums = tensor<1x64x64xf32, #sums>
func.func @awaits_what_has_ended(%box: !box) {
  %a = lowp_tile.group_mma "wgmma.k16.f16" %box [0, 0, 0], %box [0, 0, 0] depth 16 : (!box, !box) -> !sums
  // expected-error @below {{must follow an async group_mma}}
  %a_sums = lowp_tile.await_mma %a : !sums
  return
}

// -----

#boxes = #lowp_tile.memory<offsets = [[0, 0, 1], [0, 0, 2], [0, 0, 4], [0, 0, 8], [0, 1, 0], [0, 2, 0], [0, 4, 8]], strides = [0, 128, 1024]>
#sums = #lowp_tile.layout<registers = [[0, 0, 1], [0, 8, 0], [0, 0, 8], [0, 0, 16], [0, 0, 32]], lanes = [[0, 0, 2], [0, 0, 4], [0, 1, 0], [0, 2, 0], [0, 4, 0]], warps = [[0, 16, 0], [0, 32, 0]], repeats = [1, 1, 1]>
!box = !lowp_tile.shared<1x64x16xf16, #boxes>
!sums = tensor<1x64x64xf32, #sums>
func.func @awaits_out_of_order(%box: !box) {
  %a = lowp_tile.group_mma "wgmma.k16.f16" %box [0, 0, 0], %box [0, 0, 0] depth 16 {async} : (!box, !box) -> !sums
  %b = lowp_tile.group_mma "wgmma.k16.f16" %box [0, 0, 0], %box [0, 0, 0] depth 16 {async} : (!box, !box) -> !sums
  %b_sums = lowp_tile.await_mma %b : !sums
  // expected-error @below {{must be async and end after it}}
  %a_sums = lowp_tile.await_mma %a : !sums
  return
}

// -----

#boxes = #lowp_tile.memory<offsets = [[0, 0, 1], [0, 0, 2], [0, 0, 4], [0, 0, 8], [0, 1, 0], [0, 2, 0], [0, 4, 8]], strides = [0, 128, 1024]>
#sums = #lowp_tile.layout<registers = [[0, 0, 1], [0, 8, 0], [0, 0, 8], [0, 0, 16], [0, 0, 32]], lanes = [[0, 0, 2], [0, 0, 4], [0, 1, 0], [0, 2, 0], [0, 4, 0]], warps = [[0, 16, 0], [0, 32, 0]], repeats = [1, 1, 1]>
!box = !lowp_tile.shared<1x64x16xf16, #boxes>
!sums = tensor<1x64x64xf32, #sums>
func.func @transposed_past_the_end(%box: !box) {
  // expected-error @below {{must take whole instructions}}
  %a = lowp_tile.group_mma "wgmma.k16.f16" %box [0, 0, 0], %box [0, 0, 0] depth 16 {transposed} : (!box, !box) -> !sums
  return
}

// -----

#boxes = #lowp_tile.memory<offsets = [[0, 0, 1], [0, 0, 2], [0, 0, 4], [0, 0, 8], [0, 1, 0], [0, 2, 0], [0, 4, 8]], strides = [0, 128, 1024]>
func.func @pieces_of_odd_rows(%map: !llvm.ptr, %i: i32) {
  // expected-error @below {{needs a multiple of 8 rows for each piece}}
  %box = lowp_tile.fetch_box %map[%i, %i, %i, %i, %i, %i] {pieces = 3 : i32} : !lowp_tile.shared<1x64x16xf16, #boxes>
  return
}

// -----

func.func @turns_without_two_groups() {
  // expected-error @below {{needs a kernel of two warp groups}}
  lowp_tile.turn take
  return
}

// -----

#lanes = #lowp_tile.layout<registers = [], lanes = [[1], [2], [4], [8], [16]], warps = [[32]], repeats = [1]>
func.func @swaps_between_warps(%x: tensor<64xf32, #lanes>) {
  // expected-error @below {{needs a bit that its layout's registers or lanes hold}}
  %y = lowp_tile.swap %x along 0 by 32 : tensor<64xf32, #lanes>
  return
}

// -----

#lanes = #lowp_tile.layout<registers = [], lanes = [[1], [2], [4], [8], [16]], warps = [[32]], repeats = [1]>
#copies = #lowp_tile.layout<registers = [], lanes = [[1], [2], [4], [8], [16]], warps = [[0]], repeats = [1]>
func.func @relabels_copies(%x: tensor<64xf32, #lanes>) {
  // expected-error @below {{which threads hold copies}}
  %y = lowp_tile.relabel %x : tensor<64xf32, #lanes> -> tensor<32xf32, #copies>
  return
}
