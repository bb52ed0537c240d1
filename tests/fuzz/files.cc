#include <absl/log/check.h>
#include <absl/strings/str_cat.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/files/tensor_file.h"
#include "client/workloads/workload.h"
#include "proto/credential_files.h"
#include "tests/client/scratch_folder.h"
#include "tests/fuzz/targets.h"

namespace deformd::fuzz {
namespace {

bool ReadEveryWay(std::string_view input) {
  static const int kFile = memfd_create("input", MFD_CLOEXEC);
  CHECK(ftruncate(kFile, 0) == 0 &&
        pwrite(kFile, input.data(), input.size(), 0) == std::ssize(input));
  const std::string path = absl::StrCat("/proc/self/fd/", kFile);
  ReadTokenFile(path).IgnoreError();
  ReadIdentity(path, path).IgnoreError();
  ReadWorkloads(path).IgnoreError();

  const absl::StatusOr<HostTensor> only = ReadTensor(path);
  CHECK(!only.ok() || only->spec().bytes() <= std::ssize(input));
  const absl::StatusOr<Safetensors> all = ReadSafetensors(path);
  if (!all.ok()) return only.ok();
  for (const auto& [key, tensor] : all->tensors) CHECK(ReadTensor(path, key).value() == tensor);
  return true;
}

std::string Npy(std::string_view header, size_t data_bytes) {
  return absl::StrCat(std::string("\x93NUMPY\1\0", 8),
                      std::string{static_cast<char>(header.size()), 0}, header,
                      std::string(data_bytes, '\1'));
}

std::vector<std::string> Seeds() {
  const std::vector<double> values = {1, 2, 3, 4, 5, 6};
  const ScratchFolder folder;
  CHECK_OK(WriteTensors(folder / "two.safetensors",
                        {{"a", HostTensor::FromDoubles({DType::kBFloat16, {2, 3}}, values)},
                         {"b", HostTensor::FromDoubles({DType::kInt32, {6}}, values)}}));
  return {ContentsOf(folder / "two.safetensors"),
          Npy("{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }\n", 24),
          Npy("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 1, 3), }\n", 12),
          "# Tokens\r\n0123456789abcdef 2030-01-31T00:00:00Z\r\n",
          "-----BEGIN CERTIFICATE-----\nMAMCAQE=\n-----END CERTIFICATE-----\n",
          R"([{"name": "a", "op": "pad", "input": [2], "pads": [[1, 1]]}])"};
}

}  // namespace

Target FilesTarget() { return {"files", ReadEveryWay, Seeds}; }

}  // namespace deformd::fuzz
