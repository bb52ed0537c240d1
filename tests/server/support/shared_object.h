#pragma once

#include <string>
#include <string_view>

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

namespace deformd::server {

// A POSIX shared memory object, as a client holds it.
class SharedObject {
 public:
  explicit SharedObject(std::string_view contents) { Rewrite(contents); }
  SharedObject(const SharedObject&) = delete;
  ~SharedObject() {
    shm_unlink(name_.c_str());
    close(file_);
  }

  const std::string& name() const { return name_; }

  // It takes the size of `contents`.
  void Rewrite(std::string_view contents) const {
    EXPECT_EQ(ftruncate(file_, contents.size()), 0);
    EXPECT_EQ(pwrite(file_, contents.data(), contents.size(), 0), contents.size());
  }

  std::string Contents() const {
    std::string contents(lseek(file_, 0, SEEK_END), '\0');
    EXPECT_EQ(pread(file_, contents.data(), contents.size(), 0), contents.size());
    return contents;
  }

 private:
  const std::string name_ =
      absl::StrCat("/deformd-test-", getpid(), "-", reinterpret_cast<uintptr_t>(this));
  const int file_ = shm_open(name_.c_str(), O_RDWR | O_CREAT | O_TRUNC, 0600);
};

}  // namespace deformd::server
