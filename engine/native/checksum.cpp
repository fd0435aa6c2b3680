#include "checksum.h"

#include <array>
#include <fstream>
#include <vector>

#include "error.h"

namespace cogo {
namespace {

constexpr std::array<std::uint32_t, 256> kRemainders = [] {
  std::array<std::uint32_t, 256> remainders{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t value = byte;
    for (int bit = 0; bit < 8; ++bit) value = (value >> 1) ^ (value & 1 ? 0xEDB88320u : 0);
    remainders[byte] = value;
  }
  return remainders;
}();

}  // namespace

std::uint32_t checksum(std::string_view bytes, std::uint32_t before) {
  std::uint32_t value = ~before;
  for (const char byte : bytes) {
    value = kRemainders[(value ^ static_cast<unsigned char>(byte)) & 0xFF] ^ (value >> 8);
  }
  return ~value;
}

std::uint32_t file_checksum(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::vector<char> block(1 << 16);
  std::uint32_t value = 0;
  while (file) {
    file.read(block.data(), static_cast<std::streamsize>(block.size()));
    value = checksum({block.data(), static_cast<std::size_t>(file.gcount())}, value);
  }
  if (!file.eof()) fail(path.string(), ": cannot be read. Check its permissions.");
  return value;
}

}  // namespace cogo
