#include "formats/pt2/pickle.hpp"

#include <map>

#include "formats/binary.hpp"
#include "ir/fail.hpp"

namespace pumice::formats::pt2 {
namespace {

using Kind = Pickle::Object::Kind;

[[noreturn]] void reject_pickle() { fail<FormatError>("a pickled weight is damaged"); }

/// Follows the opcodes on a stack of objects. The comments have the names that pickletools prints.
class PickleReader {
 public:
  PickleReader(const Bytes& bytes, std::vector<Pickle::Object>& objects)
      : bytes_(bytes), objects_(objects) {}

  Pickle::Id read() {
    for (uint8_t code = next<uint8_t>(); code != '.'; code = next<uint8_t>()) {
      if (!read_scalar(code) && !read_container(code)) read_bookkeeping(code);
    }
    return top();
  }

 private:
  bool read_scalar(uint8_t code) {
    // clang-format off
    switch (code) {
      case 'N': case 0x88: case 0x89: return push({});                     // NONE, NEWTRUE, NEWFALSE
      case 'G': next<uint64_t>(); return push({});                         // BINFLOAT
      case 'K': return push({Kind::integer, next<uint8_t>()});             // BININT1
      case 'M': return push({Kind::integer, next<uint16_t>()});            // BININT2
      case 'J': return push({Kind::integer, next<int32_t>()});             // BININT
      case 0x8a: return push(long_integer());                              // LONG1
      case 'X': return push({Kind::text, 0, take(next<uint32_t>())});      // BINUNICODE
      case 'c': return push({Kind::name, 0, two_lines()});                 // GLOBAL
      default: return false;
    }
    // clang-format on
  }

  bool read_container(uint8_t code) {
    // clang-format off
    switch (code) {
      case ')': case ']': case '}': return gather(Kind::sequence, 0);      // EMPTY_TUPLE, _LIST, _DICT
      case 0x85: case 0x86: case 0x87: return gather(Kind::sequence, code - 0x84);  // TUPLE1 to 3
      case 't': return gather(Kind::sequence, since_mark());               // TUPLE
      case 'R': case 0x81: return gather(Kind::call, 2);                   // REDUCE, NEWOBJ
      case 'a': return extend(1);                                          // APPEND
      case 's': return extend(2);                                          // SETITEM
      case 'e': case 'u': return extend(since_mark());                     // APPENDS, SETITEMS
      default: return false;
    }
    // clang-format on
  }

  void read_bookkeeping(uint8_t code) {
    // clang-format off
    switch (code) {
      case 0x80: next<uint8_t>(); break;                                   // PROTO
      case '(': marks_.push_back(stack_.size()); break;                    // MARK
      case 'q': memo_[next<uint8_t>()] = top(); break;                     // BINPUT
      case 'r': memo_[next<uint32_t>()] = top(); break;                    // LONG_BINPUT
      case 'h': recall(next<uint8_t>()); break;                            // BINGET
      case 'j': recall(next<uint32_t>()); break;                           // LONG_BINGET
      case 'b': pop(1); break;                // BUILD: an object's attributes are left out
      case 'Q': break;                        // BINPERSID: a storage is the tuple that names it
      default: fail<UnsupportedError>("a pickled weight has the opcode {:#x}; save it with the "
                                      "default pickle protocol", code);
    }
    // clang-format on
  }

  template <class T>
  T next() {
    at_ += sizeof(T);
    return load<T>(bytes_, at_ - sizeof(T), "a pickled weight");
  }

  std::string_view take(size_t size) {
    at_ += size;
    return as_text(slice(bytes_, at_ - size, size, "a pickled weight"));
  }

  std::string_view two_lines() {
    const std::string_view rest = as_text(bytes_).substr(at_);
    const size_t end = rest.find('\n', rest.find('\n') + 1);
    if (end == std::string_view::npos) reject_pickle();
    return take(end + 1);
  }

  /// Only those that could be a size count as integers.
  Pickle::Object long_integer() {
    const std::string_view digits = take(next<uint8_t>());
    if (digits.size() > sizeof(int64_t) || (!digits.empty() && (digits.back() & 0x80) != 0)) {
      return {};
    }
    int64_t value = 0;
    std::memcpy(&value, digits.data(), digits.size());
    return {Kind::integer, value};
  }

  bool push(Pickle::Object object) {
    stack_.push_back(static_cast<Pickle::Id>(objects_.size()));
    objects_.push_back(std::move(object));
    return true;
  }

  Pickle::Id top() const {
    if (stack_.empty()) reject_pickle();
    return stack_.back();
  }

  std::vector<Pickle::Id> pop(size_t count) {
    if (count > stack_.size()) reject_pickle();
    std::vector<Pickle::Id> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  size_t since_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) reject_pickle();
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  bool gather(Kind kind, size_t count) { return push({.kind = kind, .items = pop(count)}); }

  bool extend(size_t count) {
    const std::vector<Pickle::Id> more = pop(count);
    std::vector<Pickle::Id>& items = objects_[top()].items;
    items.insert(items.end(), more.begin(), more.end());
    return true;
  }

  void recall(uint32_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) reject_pickle();
    stack_.push_back(found->second);
  }

  const Bytes& bytes_;
  std::vector<Pickle::Object>& objects_;
  size_t at_ = 0;
  std::vector<Pickle::Id> stack_;
  std::vector<size_t> marks_;
  std::map<uint32_t, Pickle::Id> memo_;
};

}  // namespace

Pickle::Pickle(const Bytes& bytes) { root_ = PickleReader(bytes, objects_).read(); }

const Pickle::Object& Pickle::item(const Object& parent, size_t position) const {
  if (position >= parent.items.size()) reject_pickle();
  return objects_[parent.items[position]];
}

}  // namespace pumice::formats::pt2
