//===- Limits.cpp - Text that would overwhelm a parser --------------------===//

#include "Limits.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

using namespace llvm;
using namespace lowp;

static constexpr size_t kMaxNumberLength = 4096, kMaxResultDigits = 5;

namespace {

/// Reads only as much of the grammar as tells how deep a tree will be.
class LimitScanner {
public:
  LimitScanner(StringRef text, StringRef path)
      : text(text), rest(text), path(path) {}
  Error run();

private:
  Error refuse(const Twine &why) const {
    const size_t line = text.drop_back(rest.size()).count('\n') + 1;
    return createStringError(path + ":" + Twine(line) + ": " + why);
  }
  StringRef take(size_t length) {
    const StringRef token = rest.take_front(length);
    rest = rest.substr(length);
    return token;
  }
  size_t endOfWord(size_t from) const {
    return rest.find_if_not(
        [](char c) { return isAlnum(c) || c == '_' || c == '$' || c == '.'; },
        from);
  }
  size_t endOfString() const;
  Error readAlias();
  Error readToken();

  StringRef text, rest, path;
  /// Outside all brackets, then in each open one: the depth at which an item
  /// starts there. Each operator of an affine expression deepens its item.
  SmallVector<size_t> starts = {0};
  size_t depth = 0;
  StringMap<Extent> aliases;
  /// The alias that is being defined, or `outside`.
  Extent outside, *defined = &outside;
};

} // namespace

static StringRef skipBlanks(StringRef text) {
  while ((text = text.ltrim()).starts_with("//"))
    text = text.substr(text.find('\n'));
  return text;
}

size_t LimitScanner::endOfString() const {
  size_t at = 1;
  while (at < rest.size() && rest[at] != '"' && rest[at] != '\n')
    at += rest[at] == '\\' ? 2 : 1;
  return at + 1;
}

Error LimitScanner::readAlias() {
  size_t end = endOfWord(1);
  while (end < rest.size() && rest[end] == '-' &&
         !rest.substr(end).starts_with("->"))
    end = endOfWord(end + 1);
  const StringRef name = take(end);
  if (starts.size() == 1 && skipBlanks(rest).starts_with('=')) {
    defined = &(aliases[name] = {});
    return Error::success();
  }
  const auto found = aliases.find(name);
  if (found == aliases.end()) {
    if (name.size() > kMaxResultDigits + 1 &&
        all_of(name.drop_front(), isDigit))
      return refuse("a result's number is past the limit of 99999");
    return Error::success();
  }
  const Extent used = found->second;
  defined->depth = std::max(defined->depth, depth + used.depth);
  defined->length += used.length;
  if (defined != &outside && defined->length > text.size() + kMaxAliasGrowth)
    return refuse("written out, this alias is past the limit of " +
                  Twine(kMaxAliasGrowth >> 20) +
                  " MiB more than the file; nest fewer aliases");
  return Error::success();
}

Error LimitScanner::readToken() {
  const char first = rest.front();
  if (first == '#' || first == '!')
    return readAlias();
  if (rest.starts_with("//")) {
    take(rest.find('\n'));
  } else if (first == '"') {
    take(endOfString());
  } else if (isAlnum(first)) {
    const StringRef word = take(endOfWord(0));
    if (starts.size() == 1 && (word == "module" || word == "func.func"))
      defined = &outside;
    depth += word == "floordiv" || word == "ceildiv" || word == "mod";
    if ((isDigit(first) ||
         (first == 'x' && word.size() > 1 && isDigit(word[1]))) &&
        word.size() > kMaxNumberLength)
      return refuse("a number or a shape is longer than the limit of " +
                    Twine(kMaxNumberLength) + " characters");
  } else if (rest.starts_with("->") || rest.starts_with("<=") ||
             rest.starts_with(">=")) {
    take(2);
  } else if (take(1); StringRef("([{<").contains(first)) {
    starts.push_back(++depth);
    if (starts.size() > kMaxBrackets + 1)
      return refuse("brackets nest deeper than the limit of " +
                    Twine(kMaxBrackets));
  } else if (StringRef(")]}>").contains(first) && starts.size() > 1) {
    depth = starts.pop_back_val() - 1;
  } else if (first == ',' || first == '=') {
    depth = starts.back();
  } else if (first == '%' || (first == '@' && starts.size() == 1)) {
    defined = &outside; // An op has begun.
  } else {
    depth += first == '+' || first == '-' || first == '*';
  }
  return Error::success();
}

Error LimitScanner::run() {
  while (!rest.empty()) {
    const size_t before = rest.size();
    if (Error error = readToken())
      return error;
    defined->length += before - rest.size();
    defined->depth = std::max(defined->depth, depth);
    if (defined->depth > kMaxDepth)
      return refuse("brackets, aliases and operators nest deeper than the "
                    "limit of " +
                    Twine(kMaxDepth));
  }
  return Error::success();
}

Error lowp::checkTextLimits(StringRef text, StringRef path) {
  return LimitScanner(text, path).run();
}
