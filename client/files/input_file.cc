#include "client/files/input_file.h"

#include <bit>
#include <cerrno>

#include "kernels/core/error.h"

namespace deformd {

static_assert(std::endian::native == std::endian::little);

absl::StatusOr<InputFile> InputFile::Open(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot open it");
  if (!is_regular_file(status)) {
    return InvalidArgument("it is ", is_directory(status) ? "a folder" : "a pipe or a device",
                           ", expected a file");
  }
  InputFile file;
  file.stream_.open(path, std::ios::binary | std::ios::ate);
  if (!file.stream_) return absl::ErrnoToStatus(errno, "cannot open it");
  file.size_ = file.stream_.tellg();
  return file;
}

absl::StatusOr<std::string> InputFile::ReadText(int64_t offset, int64_t bytes) {
  ABSL_RETURN_IF_ERROR(ExpectAtLeast(offset + bytes));
  std::string text(bytes, '\0');
  ABSL_RETURN_IF_ERROR(Read(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::StatusOr<HostTensor> InputFile::ReadTensor(int64_t offset, const TensorSpec& spec) {
  ABSL_RETURN_IF_ERROR(ExpectAtLeast(offset + spec.bytes()));
  HostTensor tensor(spec);
  ABSL_RETURN_IF_ERROR(Read(offset, tensor.bytes()));
  return tensor;
}

absl::StatusOr<uint64_t> InputFile::ReadInteger(int64_t offset, int bytes) {
  ABSL_RETURN_IF_ERROR(ExpectAtLeast(offset + bytes));
  uint64_t value = 0;
  ABSL_RETURN_IF_ERROR(Read(offset, std::as_writable_bytes(std::span(&value, 1)).first(bytes)));
  return value;
}

absl::Status InputFile::ExpectSize(int64_t bytes) const {
  if (size_ > bytes) {
    return InvalidArgument("it has ", size_ - bytes, " bytes after the end of its data");
  }
  return ExpectAtLeast(bytes);
}

absl::Status InputFile::ExpectAtLeast(int64_t bytes) const {
  if (size_ >= bytes) return absl::OkStatus();
  return InvalidArgument("it is truncated: it has ", size_, " bytes, expected at least ", bytes);
}

absl::Status InputFile::Read(int64_t offset, std::span<std::byte> target) {
  if (stream_.seekg(offset).read(reinterpret_cast<char*>(target.data()), std::ssize(target))) {
    return absl::OkStatus();
  }
  if (stream_.eof()) return absl::DataLossError("it shrank while it was being read");
  return absl::ErrnoToStatus(errno, "cannot read it");
}

}  // namespace deformd
