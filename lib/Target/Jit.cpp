//===- Jit.cpp - Maps a compiled module into this process -----------------===//

#include "lowp/Target/HostCode.h"

#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/Support/TargetSelect.h"

using namespace llvm;

Expected<std::shared_ptr<const LowpDescriptor>>
lowp::loadHostObject(StringRef object) {
  InitializeNativeTarget();
  auto created =
      orc::LLJITBuilder().setPlatformSetUp(orc::setUpInactivePlatform).create();
  if (!created)
    return created.takeError();
  const std::shared_ptr<orc::LLJIT> jit = std::move(*created);
  if (Error error = jit->addObjectFile(MemoryBuffer::getMemBufferCopy(object)))
    return error;
  Expected<orc::ExecutorAddr> address = jit->lookup(LOWP_DESCRIPTOR_SYMBOL);
  if (!address)
    return address.takeError();
  return std::shared_ptr<const LowpDescriptor>(
      jit, address->toPtr<const LowpDescriptor *>());
}
