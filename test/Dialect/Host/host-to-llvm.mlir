// RUN: lowp-opt %s --split-input-file --lowp-host-to-llvm | FileCheck %s

// CHECK-LABEL: lowp_host.entries = [{arguments = [], name = "leaves_before_dividing"
// CHECK:       llvm.mlir.global private constant @[[TEXT:.+]]("no SMs\00")
// CHECK:       llvm.func internal @run0(%[[FRAME:[^:]+]]: !llvm.ptr, %[[SERVE:[^:]+]]: !llvm.ptr) -> i32
// CHECK:         %[[MESSAGE:.+]] = llvm.mlir.addressof @[[TEXT]]
// CHECK:         %[[STATUS:.+]] = llvm.call %[[SERVE]](%[[FRAME]], %{{[^,]+}}, %[[MESSAGE]],
// CHECK:         llvm.cond_br %{{.+}}, ^[[ON:[^,]+]], ^[[EXIT:[^(]+]](%[[STATUS]] : i32)
// CHECK:       ^[[ON]]:
// CHECK:         llvm.udiv
// CHECK:       ^[[EXIT]](%[[FAILURE:[^:]+]]: i32):
// CHECK:         llvm.return %[[FAILURE]]
// CHECK:       llvm.func internal @prepare0
// CHECK:       llvm.func internal @unprepare0
lowp_host.entry "leaves_before_dividing" arguments [] results [] run {
  %zero = arith.constant 0 : i64
  %work = arith.constant 1000 : i64
  %sms = lowp_host.sm_count
  %some = arith.cmpi ne, %sms, %zero : i64
  lowp_host.require %some, "no SMs"
  %share = arith.divui %work, %sms : i64
  %scratch = lowp_host.workspace %share
} prepare {} unprepare {}

// -----

// CHECK-LABEL: lowp_host.constants = [dense<1> : tensor<2xi8>, dense<2> : tensor<2xi8>],
// CHECK-SAME:    name = "shares_constants"
// CHECK-NOT:   scf.for
// CHECK:       module @kernels
// CHECK-NEXT:    llvm.func @kernel
lowp_host.entry "shares_constants" arguments [] results [] run {
  %one = arith.constant 1 : i64
  %sms = lowp_host.sm_count
  %a = lowp_host.constant dense<1> : tensor<2xi8>
  scf.for %blocks = %one to %sms step %one : i64 {
    lowp_host.launch @kernels::@kernel blocks %blocks (%a : !llvm.ptr<1>)
  }
} prepare {
  %a = lowp_host.constant dense<1> : tensor<2xi8>
  %b = lowp_host.constant dense<2> : tensor<2xi8>
} unprepare {}
module @kernels {
  llvm.func @kernel(%data: !llvm.ptr<1>) attributes {nvvm.kernel} {
    llvm.return
  }
}
