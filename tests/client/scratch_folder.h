#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <string>
#include <string_view>

namespace deformd {

inline std::string ContentsOf(const std::filesystem::path& file) {
  return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
}

// A new, empty folder, removed with all that it holds.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "deformd-XXXXXX";
    if (!mkdtemp(pattern.data())) throw std::system_error(errno, std::generic_category(), pattern);
    path_ = pattern;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string operator/(std::string_view name) const { return path_ / name; }

  // Gives the file's path.
  std::string Write(std::string_view name, std::string_view contents) const {
    std::ofstream(path_ / name) << contents;
    return path_ / name;
  }

  // Every file and folder within, hidden ones too, as relative paths.
  std::set<std::string> List() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path_)) {
      names.insert(entry.path().lexically_relative(path_));
    }
    return names;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace deformd
