//===- Npy.cpp - NumPy's .npy files ---------------------------------------===//
//
// A file is a magic string, a version, the length of the header, the header (a
// Python dict of 'descr', 'fortran_order' and 'shape'), then the elements.
//
//===----------------------------------------------------------------------===//

#include "lowp/Support/Npy.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/raw_ostream.h"

#include <algorithm>
#include <cstring>
#include <utility>

using namespace llvm;
using namespace lowp;

static constexpr StringLiteral kNpyMagic = "\x93NUMPY";
static constexpr size_t kMaxNpyHeader = 65535;
static constexpr size_t kMaxNpyRank = 64; // NumPy's own limit.
static constexpr char kHostOrder =
    endianness::native == endianness::little ? '<' : '>';

namespace {
struct NpyHeader {
  std::optional<StringRef> descr;
  std::optional<bool> fortranOrder;
  std::optional<SmallVector<int64_t>> shape;
};

/// Reads the little of Python's literal syntax that a header holds.
class NpyHeaderParser {
public:
  explicit NpyHeaderParser(StringRef text) : rest(text) {}
  Expected<NpyHeader> parse();

private:
  bool accept(StringRef token) {
    rest = rest.ltrim();
    return rest.consume_front(token);
  }
  Error expected(const Twine &what) const;
  std::optional<StringRef> parseString();
  Error parseShape(SmallVectorImpl<int64_t> &shape);
  Error parseEntry(NpyHeader &header);

  StringRef rest;
};
} // namespace

/// A few bytes of a file, safe to print.
static std::string quoteBytes(StringRef bytes) {
  std::string quoted;
  raw_string_ostream stream(quoted);
  printEscapedString(bytes.take_front(24).rtrim(), stream);
  return "\"" + quoted + "\"";
}

Error NpyHeaderParser::expected(const Twine &what) const {
  return createStringError("the header is malformed: expected " + what +
                           " at " + quoteBytes(rest));
}

std::optional<StringRef> NpyHeaderParser::parseString() {
  for (StringRef quote : {"'", "\""}) {
    if (!accept(quote))
      continue;
    size_t end = rest.find(quote);
    if (end == StringRef::npos)
      break;
    StringRef text = rest.take_front(end);
    rest = rest.drop_front(end + 1);
    return text;
  }
  return std::nullopt;
}

Error NpyHeaderParser::parseShape(SmallVectorImpl<int64_t> &shape) {
  if (!accept("("))
    return expected("a tuple of sizes");
  while (!accept(")")) {
    StringRef digits = rest.take_while(isDigit);
    if (digits.getAsInteger(10, shape.emplace_back()))
      return expected("a size from 0 to 2^63 - 1");
    if (shape.size() > kMaxNpyRank)
      return createStringError("the rank is above NumPy's limit of " +
                               Twine(kMaxNpyRank));
    rest = rest.drop_front(digits.size());
    accept("L"); // Python 2's long integers.
    if (!accept(",") && !rest.starts_with(")"))
      return expected("',' or ')'");
  }
  return Error::success();
}

Error NpyHeaderParser::parseEntry(NpyHeader &header) {
  std::optional<StringRef> key = parseString();
  if (!key || !accept(":"))
    return expected("a quoted key and ':'");
  if (*key == "descr" && !header.descr) {
    if (accept("["))
      return createStringError("it holds records; save one field as a plain "
                               "array of numbers");
    header.descr = parseString();
    return header.descr ? Error::success() : expected("a quoted type");
  }
  if (*key == "fortran_order" && !header.fortranOrder) {
    header.fortranOrder = accept("True");
    return *header.fortranOrder || accept("False") ? Error::success()
                                                   : expected("True or False");
  }
  if (*key == "shape" && !header.shape)
    return parseShape(header.shape.emplace(0));
  return createStringError("the header has the unknown or repeated key " +
                           quoteBytes(*key));
}

Expected<NpyHeader> NpyHeaderParser::parse() {
  NpyHeader header;
  if (!accept("{"))
    return expected("'{'");
  while (!accept("}")) {
    if (Error error = parseEntry(header))
      return error;
    if (!accept(",") && !rest.starts_with("}"))
      return expected("',' or '}'");
  }
  if (!rest.trim().empty())
    return expected("its end");
  if (!header.descr || !header.fortranOrder || !header.shape)
    return createStringError(
        "the header lacks one of 'descr', 'fortran_order' and 'shape'");
  return header;
}

/// Removes everything up to the elements from `bytes`, and returns the header.
static Expected<StringRef> takeNpyHeader(StringRef &bytes) {
  if (bytes.empty())
    return createStringError("the file is empty");
  if (bytes.starts_with("PK"))
    return createStringError("this is a zip archive, such as .npz; save each "
                             "array with numpy.save");
  if (!kNpyMagic.starts_with(bytes.take_front(kNpyMagic.size())))
    return createStringError("this is not a .npy file: it starts with " +
                             quoteBytes(bytes.take_front(8)) +
                             "; write it with numpy.save");
  // No header is shorter than the longest prefix, which has 12 bytes.
  if (bytes.size() < 12)
    return createStringError("the file is truncated inside its header");
  unsigned major = bytes.bytes_begin()[6], minor = bytes.bytes_begin()[7];
  if (major < 1 || major > 3 || minor != 0)
    return createStringError("the format version is " + Twine(major) + "." +
                             Twine(minor) + ", not 1.0, 2.0 or 3.0");
  size_t length = major == 1 ? support::endian::read16le(bytes.data() + 8)
                             : support::endian::read32le(bytes.data() + 8);
  bytes = bytes.drop_front(major == 1 ? 10 : 12);
  if (length > kMaxNpyHeader)
    return createStringError("the header claims " + Twine(length) +
                             " bytes, above the limit of " +
                             Twine(kMaxNpyHeader));
  if (length > bytes.size())
    return createStringError("the file is truncated inside its header");
  StringRef header = bytes.take_front(length);
  bytes = bytes.drop_front(length);
  return header;
}

static Expected<NpyType> parseNpyType(StringRef descr) {
  StringRef code = descr.ltrim("<>|=");
  char kind = code.empty() ? ' ' : code.front();
  unsigned bytes = 0;
  if (!code.substr(1).getAsInteger(10, bytes)) {
    bool integer = kind == 'i' || kind == 'u';
    if ((kind == 'b' && bytes == 1) ||
        (integer && is_contained({1U, 2U, 4U, 8U}, bytes)) ||
        (kind == 'f' &&
         (is_contained({2U, 4U, 8U}, bytes) || bytes == sizeof(long double))))
      return NpyType{static_cast<NpyType::Kind>(kind), bytes};
  }
  if (kind == 'V' || code == "f1")
    return createStringError(
        "its type " + quoteBytes(descr) +
        " does not say what the bytes mean, as happens when bfloat16 or int4 "
        "is saved; save array.astype(numpy.float32) instead");
  return createStringError("its type " + quoteBytes(descr) +
                           " is not a real number; save booleans, integers or "
                           "floats");
}

/// Returns the number of elements, after checking that `available` is their
/// size.
static Expected<int64_t> countNpyElements(ArrayRef<int64_t> shape, NpyType type,
                                          size_t available) {
  int64_t needed = type.bytes;
  for (int64_t size : shape)
    if (MulOverflow(needed, std::max<int64_t>(size, 1), needed))
      return createStringError("the header's shape is too large for any file");
  if (is_contained(shape, 0))
    needed = 0;
  if (std::cmp_less(available, needed))
    return createStringError("the file is truncated: its shape needs " +
                             Twine(needed) + " bytes of data, but it has " +
                             Twine(available));
  if (std::cmp_greater(available, needed))
    return createStringError("the file has " + Twine(available - needed) +
                             " bytes after its array; save one array per file");
  return needed / type.bytes;
}

Expected<NpyArray> NpyArray::open(StringRef path) {
  ErrorOr<std::unique_ptr<MemoryBuffer>> file = MemoryBuffer::getFile(
      path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!file)
    return createStringError(path +
                             ": cannot read it: " + file.getError().message());
  return parse(std::move(*file));
}

Expected<NpyArray> NpyArray::parse(std::unique_ptr<MemoryBuffer> file) {
  NpyArray array;
  array.file = std::move(file);
  auto named = [&](Error error) {
    return createStringError(array.getName() + ": " +
                             toString(std::move(error)));
  };
  StringRef bytes = array.file->getBuffer();
  Expected<StringRef> text = takeNpyHeader(bytes);
  if (!text)
    return named(text.takeError());
  Expected<NpyHeader> header = NpyHeaderParser(*text).parse();
  if (!header)
    return named(header.takeError());
  Expected<NpyType> type = parseNpyType(*header->descr);
  if (!type)
    return named(type.takeError());
  Expected<int64_t> count =
      countNpyElements(*header->shape, *type, bytes.size());
  if (!count)
    return named(count.takeError());

  array.data = bytes.data();
  array.type = *type;
  array.shape = *header->shape;
  array.count = *count;
  array.fortranOrder = *header->fortranOrder && array.shape.size() > 1;
  array.swapBytes = header->descr->starts_with(kHostOrder == '<' ? ">" : "<");
  return array;
}

/// Calls `visit` with a value of the C++ type that a file's elements have.
template <typename Visitor>
static void withNpyElement(NpyType type, Visitor visit) {
  bool isSigned = type.kind == NpyType::Signed;
  bool isFloat = type.kind == NpyType::Float;
  if (type.bytes == 1)
    return isSigned ? visit(int8_t{0}) : visit(uint8_t{0});
  if (type.bytes == 2 && isFloat)
    return visit(_Float16());
  if (type.bytes == 2)
    return isSigned ? visit(int16_t{0}) : visit(uint16_t{0});
  if (type.bytes == 4 && isFloat)
    return visit(0.0F);
  if (type.bytes == 4)
    return isSigned ? visit(int32_t{0}) : visit(uint32_t{0});
  if (isFloat)
    return type.bytes == 8 ? visit(0.0) : visit(0.0L);
  return isSigned ? visit(int64_t{0}) : visit(uint64_t{0});
}

template <typename Value>
void NpyArray::readAs(int64_t begin, MutableArrayRef<Value> values) const {
  // A run of consecutive elements that lie a constant stride apart in the file.
  while (!values.empty()) {
    int64_t first = begin, stride = 1, run = std::ssize(values);
    if (fortranOrder) {
      first = 0;
      int64_t rest = begin;
      for (int64_t size : reverse(shape)) {
        first = first * size + rest % size;
        rest /= size;
      }
      stride = count / shape.back();
      run = std::min(run, shape.back() - begin % shape.back());
    }
    withNpyElement(type, [&](auto element) {
      for (int64_t i = 0; i < run; ++i) {
        char bytes[sizeof(element)];
        std::memcpy(bytes, data + (first + i * stride) * sizeof(element),
                    sizeof(element));
        if (swapBytes)
          std::ranges::reverse(bytes);
        std::memcpy(&element, bytes, sizeof(element));
        if constexpr (std::is_same_v<decltype(element), _Float16>)
          values[i] = static_cast<float>(element);
        else
          values[i] =
              type.kind == NpyType::Bool ? Value(element != 0) : Value(element);
      }
    });
    begin += run;
    values = values.drop_front(run);
  }
}

void NpyArray::read(int64_t begin, MutableArrayRef<double> values) const {
  readAs(begin, values);
}

long double NpyArray::readExact(int64_t index) const {
  long double value = 0;
  readAs(index, MutableArrayRef(value));
  return value;
}

void lowp::writeNpyHeader(raw_ostream &stream, NpyType type,
                          ArrayRef<int64_t> shape) {
  std::string header;
  raw_string_ostream text(header);
  text << "{'descr': '" << (type.bytes == 1 ? '|' : kHostOrder)
       << static_cast<char>(type.kind) << type.bytes
       << "', 'fortran_order': False, 'shape': (";
  interleaveComma(shape, text);
  text << (shape.size() == 1 ? ",), }" : "), }");
  // The elements start on a multiple of 64 bytes, after a 10-byte prefix.
  header.resize(alignTo(header.size() + 11, 64) - 11, ' ');
  header += '\n';
  char prefix[] = {1, 0, 0, 0};
  support::endian::write16le(prefix + 2, header.size());
  stream << kNpyMagic << StringRef(prefix, sizeof(prefix)) << header;
}
