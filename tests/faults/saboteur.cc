#include "tests/faults/saboteur.h"

#include <dlfcn.h>

namespace deformd::saboteur {

std::string LibraryPath() {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&LibraryPath), &library);
  return library.dli_fname;
}

}  // namespace deformd::saboteur
