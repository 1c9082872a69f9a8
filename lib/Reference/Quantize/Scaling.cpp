//===- Scaling.cpp - The update of delayed scaling ------------------------===//

#include "Scaling.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

using namespace lowp;
using namespace lowp::reference;

static void updateColumn(UpdateScaleOp op, float amax, std::vector<float> &past,
                         float &multiplier) {
  float newest = std::isnan(amax) ? amax : std::max(past[0], std::fabs(amax));
  if (newest == 0)
    return;
  past[0] = newest;
  float peak = newest;
  if (!op.getMostRecent())
    for (float entry : past)
      peak = std::fmax(peak, entry);
  std::ranges::rotate(past, past.begin() + 1);
  past[0] = 0;
  if (peak > 0 && std::isfinite(peak))
    multiplier =
        std::clamp(op.getLimit().convertToFloat() / peak, FLT_MIN, FLT_MAX);
}

llvm::Expected<Parts> reference::updateScale(UpdateScaleOp op,
                                             const Tensor &amax,
                                             const Tensor &history,
                                             const Tensor &multiplier) {
  Parts results;
  for (const Tensor *like : {&history, &amax, &amax}) {
    auto result = Tensor::create(like->getElementType(), like->getShape());
    if (!result)
      return result.takeError();
    results.push_back(*result);
  }
  int64_t columns = amax.size();
  for (int64_t column = 0; column < columns; ++column) {
    std::vector<float> past;
    for (int64_t at = column; at < history.size(); at += columns)
      past.push_back(static_cast<float>(history.get(at)));
    auto factor = static_cast<float>(multiplier.get(column));
    updateColumn(op, static_cast<float>(amax.get(column)), past, factor);
    for (int64_t row = 0; row < std::ssize(past); ++row)
      results[0].set(row * columns + column, past[row]);
    results[1].set(column, factor);
    results[2].set(column, 1 / factor);
  }
  return results;
}
