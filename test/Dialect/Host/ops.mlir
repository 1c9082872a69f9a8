// RUN: lowp-opt %S/../../Runtime/Inputs/lowered.mlir | lowp-opt --canonicalize --cse | FileCheck %s

// Every op prints, parses back, and survives the usual clean-ups.

// CHECK-LABEL: lowp_host.entry "scale"
// CHECK-SAME:    #lowp_host.part<tensor<?xf32>, tensor of 1, prepared>
// CHECK:         %[[X:[^,]+]], %[[SIZES:[^:]+]]:2, %{{.+}}:2 = lowp_host.argument 0 rank 2
// CHECK:         %{{[^,]+}}, %[[N:[^,]+]], %{{.+}} = lowp_host.argument 1 rank 1
// CHECK:         lowp_host.require %{{.+}}, "x has {0} columns, but w has {1}"(%[[SIZES]]#1, %[[N]])
// CHECK:         lowp_host.result 0 sizes [%[[SIZES]]#0, %[[N]]]
// CHECK:         lowp_host.prepared %{{.+}}, "reversed"
// CHECK:         lowp_host.address %[[X]]
// CHECK:         lowp_host.note
// CHECK:         %[[COPY:.+]] = lowp_host.workspace
// CHECK:         lowp_host.launch @kernels::@copy blocks %{{[^(]+}}(%[[COPY]],
// CHECK:         lowp_host.constant dense<5.000000e-01> : tensor<4xf32>
// CHECK:       } prepare {
// CHECK:       } unprepare {

// CHECK-LABEL: lowp_host.entry "probe \22$(a)\22 {0}"
// CHECK:         %[[SMS:.+]] = lowp_host.sm_count
// CHECK:         lowp_host.memset %{{.+}}, %[[SMS]], 7
