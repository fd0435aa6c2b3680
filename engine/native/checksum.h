// CRC-32 as zlib computes it. It finds damaged and mixed-up files, not forged ones.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace cogo {

// `before` is the checksum of the bytes that came earlier.
std::uint32_t checksum(std::string_view bytes, std::uint32_t before = 0);

std::uint32_t file_checksum(const std::filesystem::path& path);

}  // namespace cogo
