//===- Lexer.h - Splits PTX into tokens -----------------------------------===//

#ifndef LOWP_LIB_SIMULATOR_LEXER_H
#define LOWP_LIB_SIMULATOR_LEXER_H

#include <string_view>

namespace lowp::sim {

/// A token is a string, one punctuation mark or a word. Words include their
/// dots and `::`, so `ld.shared::cta.b32`, `%tid.x` and `1.5e-3` are one each.
class Lexer {
public:
  explicit Lexer(std::string_view text) : rest(text) { next(); }

  /// Empty at the end of the text.
  std::string_view peek() const { return token; }
  unsigned line() const { return tokenLine; }

  std::string_view next() {
    std::string_view previous = token;
    skipBlanks();
    tokenLine = restLine;
    token = rest.substr(0, measureToken());
    rest.remove_prefix(token.size());
    return previous;
  }

  static bool isDigit(char c) { return c >= '0' && c <= '9'; }
  static bool isWordCharacter(char c) {
    return isDigit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
           c == '_' || c == '$' || c == '%' || c == '.';
  }

private:
  void skip(size_t count) {
    for (char c : rest.substr(0, count))
      restLine += c == '\n';
    rest.remove_prefix(count < rest.size() ? count : rest.size());
  }

  void skipBlanks() {
    for (;;) {
      skip(rest.find_first_not_of(" \t\r\n"));
      if (rest.starts_with("//")) {
        skip(rest.find('\n'));
      } else if (rest.starts_with("/*")) {
        skip(2);
        skip(rest.find("*/"));
        skip(2);
      } else {
        return;
      }
    }
  }

  size_t measureToken() const {
    size_t size = 0;
    if (rest.starts_with('"')) {
      for (size = 1; size < rest.size() && rest[size] != '"'; ++size)
        size += rest[size] == '\\';
      return size + 1;
    }
    while (size < rest.size()) {
      if (isWordCharacter(rest[size]) || isExponentSign(size))
        ++size;
      else if (size && rest.substr(size).starts_with("::"))
        size += 2;
      else
        break;
    }
    return size ? size : 1;
  }

  bool isExponentSign(size_t at) const {
    return at > 1 && (rest[at] == '+' || rest[at] == '-') &&
           (rest[at - 1] == 'e' || rest[at - 1] == 'E') &&
           rest.find_first_not_of("0123456789.") == at - 1;
  }

  std::string_view rest, token;
  unsigned restLine = 1, tokenLine = 1;
};

} // namespace lowp::sim

#endif // LOWP_LIB_SIMULATOR_LEXER_H
