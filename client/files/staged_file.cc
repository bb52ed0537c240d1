#include "client/files/staged_file.h"

#include <cerrno>
#include <fstream>

#include <absl/random/random.h>
#include <unistd.h>

#include "kernels/core/error.h"

namespace deformd {
namespace {

namespace fs = std::filesystem;

absl::Status CannotWrite(int error) { return absl::ErrnoToStatus(error, "cannot write it"); }

fs::path NearestExisting(fs::path path) {
  while (!fs::exists(path)) path = path.parent_path();
  return path;
}

}  // namespace

absl::StatusOr<std::unique_ptr<StagedFile>> StagedFile::Create(const fs::path& path) try {
  // A symbolic link stays, and the file behind it is replaced.
  fs::path target = fs::weakly_canonical(fs::absolute(path));
  const fs::file_status old = fs::status(target);
  if (fs::exists(old)) {
    if (!fs::is_regular_file(old)) {
      return InvalidArgument("cannot write it: ", Quote(target.filename().string()),
                             " exists and is not a file");
    }
    if (access(target.c_str(), W_OK) != 0) return CannotWrite(errno);
  }
  absl::BitGen random;
  fs::path hidden = NearestExisting(target.parent_path()) /
                    absl::StrCat(".deformd-", absl::Hex(absl::Uniform<uint64_t>(random)));
  std::unique_ptr<StagedFile> file(new StagedFile(std::move(target), std::move(hidden)));
  ABSL_RETURN_IF_ERROR(file->Write({}));
  if (fs::exists(old)) fs::permissions(file->hidden_, old.permissions());
  return file;
} catch (const fs::filesystem_error& error) {
  return CannotWrite(error.code().value());
}

StagedFile::~StagedFile() { unlink(hidden_.c_str()); }

absl::Status StagedFile::Write(std::span<const std::span<const std::byte>> pieces) {
  std::ofstream stream(hidden_, std::ios::binary);
  for (const std::span<const std::byte> piece : pieces) {
    stream.write(reinterpret_cast<const char*>(piece.data()), std::ssize(piece));
  }
  stream.close();
  return stream ? absl::OkStatus() : CannotWrite(errno);
}

absl::Status StagedFile::Commit() {
  std::error_code error;
  fs::create_directories(target_.parent_path(), error);
  if (!error) fs::rename(hidden_, target_, error);
  return error ? CannotWrite(error.value()) : absl::OkStatus();
}

}  // namespace deformd
