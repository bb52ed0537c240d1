#include "client/files/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "client/files/npy_header.h"
#include "kernels/core/error.h"
#include "kernels/core/host_types.h"

namespace deformd {
namespace {

template <size_t kSize>
using Element = std::array<std::byte, kSize>;

template <typename T>
std::span<T> ElementsOf(HostTensor& tensor) {
  return {reinterpret_cast<T*>(tensor.bytes().data()), tensor.bytes().size() / sizeof(T)};
}

// Copies a column-major array into a row-major one, in boxes small enough that both stay cached.
template <typename T>
class RowMajorCopy {
 public:
  explicit RowMajorCopy(const Shape& shape) : from_strides_(shape), to_strides_(shape) {
    const int64_t one = 1;
    std::exclusive_scan(shape.begin(), shape.end(), from_strides_.begin(), one, std::multiplies());
    std::exclusive_scan(shape.rbegin(), shape.rend(), to_strides_.rbegin(), one, std::multiplies());
  }

  // NOLINTBEGIN(misc-no-recursion): each level halves the box or moves on an axis.
  void Copy(const T* from, T* to, Shape box) const {
    constexpr int64_t kCachedElements = 4096;
    if (TensorSpec{.shape = box}.elements() <= kCachedElements) return CopyAxes(from, to, box, 0);
    const auto axis = std::ranges::max_element(box) - box.begin();
    const int64_t size = box[axis];
    const int64_t half = box[axis] = size / 2;
    Copy(from, to, box);
    box[axis] = size - half;
    Copy(from + half * from_strides_[axis], to + half * to_strides_[axis], box);
  }

 private:
  void CopyAxes(const T* from, T* to, const Shape& box, int axis) const {
    const int64_t size = box[axis];
    const int64_t stride = from_strides_[axis];
    if (axis + 1 == std::ssize(box)) {
      for (int64_t index = 0; index < size; ++index) to[index] = from[index * stride];
      return;
    }
    for (int64_t index = 0; index < size; ++index) {
      CopyAxes(from + index * stride, to + index * to_strides_[axis], box, axis + 1);
    }
  }
  // NOLINTEND(misc-no-recursion)

  Shape from_strides_;
  Shape to_strides_;
};

// Puts the elements as the file stores them into our byte order and axis order.
template <typename T>
HostTensor Rearrange(HostTensor stored, const NpyHeader& header) {
  const std::span<T> elements = ElementsOf<T>(stored);
  if (header.big_endian) {
    for (T& element : elements) std::ranges::reverse(element);
  }
  if (!header.fortran_order || header.spec.rank() < 2 || elements.empty()) return stored;
  HostTensor tensor(header.spec);
  RowMajorCopy<T>(tensor.shape())
      .Copy(elements.data(), ElementsOf<T>(tensor).data(), tensor.shape());
  return tensor;
}

HostTensor WidenBFloat16(HostTensor tensor) {
  HostTensor wide({DType::kFloat32, tensor.shape()});
  std::ranges::transform(ElementsOf<uint16_t>(tensor), ElementsOf<uint32_t>(wide).begin(),
                         [](uint32_t bits) { return bits << 16; });
  return wide;
}

}  // namespace

absl::StatusOr<HostTensor> ReadNpy(InputFile& file) {
  ABSL_ASSIGN_OR_RETURN(const uint64_t version, file.ReadInteger(kNpyMagic.size(), 1));
  if (version < 1 || version > 3) {
    return InvalidArgument("it has .npy format version ", version, ", expected 1 to 3");
  }
  const int64_t length_offset = kNpyMagic.size() + 2;
  const int length_bytes = version == 1 ? 2 : 4;
  ABSL_ASSIGN_OR_RETURN(const int64_t length, file.ReadInteger(length_offset, length_bytes));
  ABSL_ASSIGN_OR_RETURN(const auto text, file.ReadText(length_offset + length_bytes, length));
  ABSL_ASSIGN_OR_RETURN(const NpyHeader header, ParseNpyHeader(text));

  const int64_t data_offset = length_offset + length_bytes + length;
  ABSL_RETURN_IF_ERROR(file.ExpectSize(data_offset + header.spec.bytes()));
  ABSL_ASSIGN_OR_RETURN(const HostTensor stored, file.ReadTensor(data_offset, header.spec));
  return VisitDType(stored.dtype(), [&]<typename T>(std::type_identity<T>) {
    return Rearrange<Element<sizeof(T)>>(stored, header);
  });
}

absl::Status WriteNpy(const HostTensor& tensor, StagedFile& file) {
  const HostTensor stored = tensor.dtype() == DType::kBFloat16 ? WidenBFloat16(tensor) : tensor;
  constexpr size_t kAlignment = 64;
  std::string header = absl::StrCat(kNpyMagic, std::string_view("\1\0\0\0", 4));
  const size_t prefix = header.size();
  header += NpyHeaderText(stored.spec());
  header.append(kAlignment - 1 - header.size() % kAlignment, ' ').push_back('\n');
  const auto length = static_cast<uint16_t>(header.size() - prefix);
  std::ranges::copy(std::bit_cast<std::array<char, 2>>(length), &header[prefix - 2]);
  return file.Write({{std::as_bytes(std::span(header)), stored.bytes()}});
}

}  // namespace deformd
