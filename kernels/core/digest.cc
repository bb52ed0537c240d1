#include "kernels/core/digest.h"

#include <new>

#include <openssl/sha.h>

namespace deformd {

Digest Sha256(std::span<const std::byte> bytes) {
  Digest digest;
  static_assert(sizeof(digest) == SHA256_DIGEST_LENGTH);
  if (!SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
              reinterpret_cast<unsigned char*>(digest.data()))) {
    throw std::bad_alloc();  // Hashing fails only where OpenSSL cannot allocate its context.
  }
  return digest;
}

}  // namespace deformd
