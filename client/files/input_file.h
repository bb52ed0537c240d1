#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>

#include <absl/status/statusor.h>

#include "kernels/core/host_tensor.h"

namespace deformd {

// A regular file, read at offsets. Each read is checked against the file's size before anything
// is allocated, so a damaged header cannot ask for more memory than the file holds.
class InputFile {
 public:
  static absl::StatusOr<InputFile> Open(const std::filesystem::path& path);

  int64_t size() const { return size_; }

  absl::StatusOr<std::string> ReadText(int64_t offset, int64_t bytes);
  absl::StatusOr<HostTensor> ReadTensor(int64_t offset, const TensorSpec& spec);

  // An unsigned little-endian integer of up to 8 bytes.
  absl::StatusOr<uint64_t> ReadInteger(int64_t offset, int bytes);

  // Refuses a file that is shorter or longer than its header says.
  absl::Status ExpectSize(int64_t bytes) const;

 private:
  InputFile() = default;

  absl::Status ExpectAtLeast(int64_t bytes) const;
  absl::Status Read(int64_t offset, std::span<std::byte> target);

  std::ifstream stream_;
  int64_t size_ = 0;
};

}  // namespace deformd
