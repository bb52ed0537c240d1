#include "kernels/core/digest.h"

#include <new>

#include <openssl/crypto.h>
#include <openssl/sha.h>

namespace deformd {
namespace {

// gRPC's threads may still be closing TLS connections while the process exits, so OpenSSL must not
// free its state then. gRPC asks for that too, but only the first call to OpenSSL decides.
[[gnu::constructor]] void KeepOpenSslAtExit() {
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
}

}  // namespace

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
