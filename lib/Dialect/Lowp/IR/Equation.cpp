//===- Equation.cpp - Einsum equations ------------------------------------===//

#include "lowp/Dialect/Lowp/IR/Equation.h"

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace lowp;

namespace {
/// An equation as written, with '.' for each ellipsis.
struct WrittenTerms {
  SmallVector<std::string, 2> inputs;
  std::optional<std::string> output;
};
} // namespace

static FailureOr<WrittenTerms> splitTerms(StringRef text,
                                          Equation::ErrorEmitter emitError) {
  if (text.size() > Equation::kMaxLength)
    return emitError() << "equation has " << text.size()
                       << " characters, above the limit of "
                       << Equation::kMaxLength << " (einsum_c1)";
  WrittenTerms terms;
  std::string *term = &terms.inputs.emplace_back();
  for (StringRef rest = text.ltrim(' '); !rest.empty();
       rest = rest.ltrim(' ')) {
    size_t column = text.size() - rest.size() + 1;
    if (llvm::isAlpha(rest.front())) {
      term->push_back(rest.front());
      rest = rest.drop_front();
    } else if (rest.consume_front("...")) {
      if (StringRef(*term).contains('.'))
        return emitError() << "equation has a second '...' in one term, at "
                           << "character " << column
                           << " (einsum_c1); label those axes instead";
      term->push_back('.');
    } else if (!terms.output && rest.consume_front(",")) {
      term = &terms.inputs.emplace_back();
    } else if (!terms.output && rest.consume_front("->")) {
      term = &terms.output.emplace();
    } else {
      std::string shown;
      llvm::raw_string_ostream stream(shown);
      llvm::printEscapedString(rest.take_front(), stream);
      return emitError() << "equation has an unexpected '" << shown
                         << "' at character " << column
                         << " (einsum_c1); write letters and '...', with ',' "
                            "between operands and one '->' before the output";
    }
  }
  return terms;
}

/// Replaces the term's ellipsis, if it has one, by `axes`.
static std::string expandEllipsis(std::string term, StringRef axes) {
  if (size_t at = term.find('.'); at != std::string::npos)
    term.replace(at, 1, axes.str());
  return term;
}

/// Returns how many axes the ellipsis of an operand's term stands for.
static FailureOr<size_t> countEllipsisAxes(StringRef term, size_t rank,
                                           size_t operand,
                                           Equation::ErrorEmitter emitError) {
  if (rank > kMaxRank)
    return emitError() << "operand " << operand << " has rank " << rank
                       << ", above the limit of " << kMaxRank << " (einsum_c3)";
  bool hasEllipsis = term.contains('.');
  size_t named = term.size() - hasEllipsis;
  if (hasEllipsis ? named <= rank : named == rank)
    return rank - named;
  return emitError() << "term '" << expandEllipsis(term.str(), "...")
                     << "' has " << named << " labels, but operand " << operand
                     << " has rank " << rank
                     << " (einsum_c3); give one label per axis, or '...' for "
                        "the rest";
}

FailureOr<Equation> Equation::parse(StringRef text, ArrayRef<Shape> shapes,
                                    ErrorEmitter emitError) {
  FailureOr<WrittenTerms> terms = splitTerms(text, emitError);
  if (failed(terms))
    return failure();
  if (shapes.empty() || shapes.size() > kMaxOperands)
    return emitError() << "has " << shapes.size()
                       << " operands, but takes 1 to " << kMaxOperands
                       << " (einsum_c2)";
  if (terms->inputs.size() != shapes.size())
    return emitError() << "equation has " << terms->inputs.size()
                       << " input terms for " << shapes.size()
                       << " operands (einsum_c2); give one term per operand";

  SmallVector<size_t> ellipsisRanks;
  for (auto [index, term, shape] : llvm::enumerate(terms->inputs, shapes)) {
    FailureOr<size_t> rank =
        countEllipsisAxes(term, shape.size(), index, emitError);
    if (failed(rank))
      return failure();
    ellipsisRanks.push_back(*rank);
  }
  static_assert(kMaxRank <= 10, "each axis of an ellipsis takes a digit");
  StringRef digits =
      StringRef("0123456789").take_front(*llvm::max_element(ellipsisRanks));

  Equation equation;
  std::string occurrences;
  for (auto [term, rank, shape] :
       llvm::zip_equal(terms->inputs, ellipsisRanks, shapes)) {
    equation.operands.push_back(expandEllipsis(term, digits.take_back(rank)));
    equation.shapes.emplace_back(shape);
    occurrences += equation.operands.back();
  }
  for (char label : occurrences)
    if (!llvm::is_contained(equation.labels, label))
      equation.labels.push_back(label);

  if (terms->output) {
    equation.output = expandEllipsis(*terms->output, digits);
  } else {
    for (char label : equation.labels)
      if (llvm::isDigit(label) || llvm::count(occurrences, label) == 1)
        equation.output.push_back(label);
    // In ASCII the digits come first, as the ellipsis must.
    llvm::sort(equation.output);
  }
  for (char label : equation.output) {
    if (!llvm::is_contained(equation.labels, label))
      return emitError() << "output " << describe(label)
                         << " occurs in no operand (einsum_c1)";
    if (llvm::count(equation.output, label) > 1)
      return emitError() << describe(label)
                         << " occurs twice in the output (einsum_c1)";
  }
  if (equation.output.size() > kMaxRank)
    return emitError() << "output has rank " << equation.output.size()
                       << ", above the limit of " << kMaxRank << " (einsum_c3)";
  for (char label : equation.labels)
    if (!llvm::is_contained(equation.output, label))
      equation.contracted.push_back(label);

  if (failed(equation.inferSizes(shapes, emitError)))
    return failure();
  return equation;
}

LogicalResult Equation::inferSizes(ArrayRef<Shape> actualShapes,
                                   ErrorEmitter emitError) {
  struct Occurrence {
    size_t operand;
    size_t axis;
    int64_t size;
    bool broadcasts;
  };
  sizes.clear();
  for (char label : labels) {
    SmallVector<Occurrence> seen;
    int64_t size = 1;
    for (auto [operand, term] : llvm::enumerate(operands)) {
      for (auto [axis, other] : llvm::enumerate(term)) {
        if (other != label)
          continue;
        // A diagonal with a dynamic side is 1 x 1 at run time, or an error.
        Occurrence here = {operand, axis, actualShapes[operand][axis],
                           shapes[operand][axis] == 1};
        if (ShapedType::isDynamic(here.size)) {
          if (llvm::all_of(seen, [](auto &o) { return o.broadcasts; }))
            size = ShapedType::kDynamic;
          continue;
        }
        for (const Occurrence &earlier : seen) {
          bool diagonal = earlier.operand == operand;
          if (earlier.size == here.size ||
              (!diagonal && (earlier.broadcasts || here.broadcasts)))
            continue;
          return emitError()
                 << describe(label) << " has size " << earlier.size
                 << " in operand " << earlier.operand << " (axis "
                 << earlier.axis << ") but size " << here.size << " in operand "
                 << operand << " (axis " << axis << ") (einsum_c4); "
                 << (diagonal ? "a diagonal needs equal sizes"
                              : "they must be equal, or one a static 1");
        }
        seen.push_back(here);
        if (!here.broadcasts)
          size = here.size;
      }
    }
    sizes.push_back(size);
  }
  return success();
}

FailureOr<Equation> Equation::bind(ArrayRef<Shape> actualShapes,
                                   ErrorEmitter emitError) const {
  Equation bound = *this;
  if (failed(bound.inferSizes(actualShapes, emitError)))
    return failure();
  return bound;
}

SmallVector<int64_t> Equation::getOutputShape() const {
  SmallVector<int64_t> shape;
  for (char label : output)
    shape.push_back(getSize(label));
  return shape;
}

std::string Equation::describe(char label) {
  if (llvm::isDigit(label))
    return std::string("axis ") + label + " of '...'";
  return std::string("label '") + label + "'";
}
