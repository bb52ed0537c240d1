#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string_view>

namespace deformd::fuzz {

// Reads an input as a series of decisions. Past its end, each is the first choice.
class Choices {
 public:
  explicit Choices(std::string_view input) : rest_(input) {}

  bool done() const { return rest_.empty(); }

  std::string_view Text(size_t most) {
    const std::string_view text = rest_.substr(0, most);
    rest_.remove_prefix(text.size());
    return text;
  }

  template <typename T>
  T Bits() {
    T value{};
    std::ranges::copy(Text(sizeof(T)), reinterpret_cast<char*>(&value));
    return value;
  }

  int64_t Below(int64_t count) {
    return (count <= 256 ? Bits<uint8_t>() : Bits<uint32_t>()) % count;
  }

  auto& From(auto& range) { return *std::next(std::begin(range), Below(std::ssize(range))); }

 private:
  std::string_view rest_;
};

}  // namespace deformd::fuzz
