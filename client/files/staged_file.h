#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include <absl/status/statusor.h>

namespace deformd {

// A file that appears whole or not at all. Until Commit, it is a hidden file on the same file
// system, which the destructor removes; whatever is at its path stays as it is.
class StagedFile {
 public:
  // Fails if `path` could not be written. Folders on the way need not exist.
  static absl::StatusOr<std::unique_ptr<StagedFile>> Create(const std::filesystem::path& path);

  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  // Sets the contents to these pieces, one after another.
  absl::Status Write(std::span<const std::span<const std::byte>> pieces);

  absl::Status Commit();

 private:
  StagedFile(std::filesystem::path target, std::filesystem::path hidden)
      : target_(std::move(target)), hidden_(std::move(hidden)) {}

  std::filesystem::path target_;
  std::filesystem::path hidden_;
};

}  // namespace deformd
