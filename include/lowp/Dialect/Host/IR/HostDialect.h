//===- HostDialect.h - The code that launches kernels -----------*- C++ -*-===//

#ifndef LOWP_DIALECT_HOST_IR_HOSTDIALECT_H
#define LOWP_DIALECT_HOST_IR_HOSTDIALECT_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace lowp::host {

/// The name of the nested module that holds the kernels.
constexpr llvm::StringLiteral kKernelsModuleName = "kernels";

/// The attribute of the top module that names the target it was lowered for.
constexpr llvm::StringLiteral kTargetAttrName = "lowp.target";

/// On the top module of a CPU target: its code is to run on this processor,
/// with plain arithmetic in place of the target's own instructions.
constexpr llvm::StringLiteral kEmulatedAttrName = "lowp_host.emulated";

/// On a lowered kernel for a CPU. Its last two parameters are then its block
/// and its scratch, which the runtime gives.
constexpr llvm::StringLiteral kCpuKernelAttrName = "lowp_host.cpu_kernel";

/// The parameters of a lowered kernel that its launches give.
mlir::TypeRange getLaunchedTypes(mlir::LLVM::LLVMFuncOp kernel);

/// `!llvm.ptr<1>`, which host code passes on and never dereferences.
mlir::LLVM::LLVMPointerType getPointerType(mlir::MLIRContext *context);

} // namespace lowp::host

#include "lowp/Dialect/Host/IR/HostDialect.h.inc"
#include "lowp/Dialect/Host/IR/HostEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "lowp/Dialect/Host/IR/HostAttrs.h.inc"

#define GET_OP_CLASSES
#include "lowp/Dialect/Host/IR/HostOps.h.inc"

#endif // LOWP_DIALECT_HOST_IR_HOSTDIALECT_H
