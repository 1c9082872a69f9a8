// RUN: lowp-opt %s --split-input-file --verify-diagnostics --lowp-allocate-shared | FileCheck %s

!buffer = !lowp_tile.shared<200xi8, #lowp_tile.memory<offsets = [], strides = [1]>>

// CHECK-LABEL: func @reuses_dead_memory_behind_a_barrier(
// CHECK-SAME:    lowp_tile.shared_bytes = 512
// CHECK-NEXT:    lowp_tile.alloc at 0
// CHECK-NEXT:    lowp_tile.view
// CHECK-NEXT:    lowp_tile.alloc at 256
// CHECK-NEXT:    lowp_tile.arrive
// CHECK-NEXT:    lowp_tile.barrier
// CHECK-NEXT:    lowp_tile.alloc at 0
func.func @reuses_dead_memory_behind_a_barrier(%counter: !llvm.ptr<1>, %at: i32)
    attributes {lowp_tile.threads = 32} {
  %first = lowp_tile.alloc : !buffer
  %view = lowp_tile.view %first[%at] : !buffer -> !buffer
  %second = lowp_tile.alloc : !buffer
  %a = lowp_tile.arrive %counter, %view : !buffer
  %third = lowp_tile.alloc : !buffer
  %b = lowp_tile.arrive %counter, %second : !buffer
  return
}

// CHECK-LABEL: func @keeps_a_buffer_through_its_loop(
// CHECK:         lowp_tile.barrier
// CHECK-NEXT:    lowp_tile.alloc at 256
func.func @keeps_a_buffer_through_its_loop(%counter: !llvm.ptr<1>, %n: i32)
    attributes {lowp_tile.threads = 32} {
  %outer = lowp_tile.alloc : !buffer
  scf.for %i = %n to %n step %n : i32 {
    %a = lowp_tile.arrive %counter, %outer : !buffer
    %inner = lowp_tile.alloc : !buffer
  }
  return
}

// -----

module attributes {lowp.target = "sm_86"} {
  // expected-error @below {{needs 131072 bytes of shared memory, but a block has 101376 on sm_86}}
  func.func @too_large() attributes {lowp_tile.threads = 32} {
    %all = lowp_tile.alloc : !lowp_tile.shared<131072xi8, #lowp_tile.memory<offsets = [], strides = [1]>>
    return
  }
}
