// The command line.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace cogo {

extern const char* const kUsage;

struct Options {
  std::filesystem::path model;
  std::filesystem::path bundle;
  std::filesystem::path out;
  std::string provider = "cpu";
  std::unordered_map<std::string, std::string> provider_options;
  std::optional<std::size_t> batch_size;
  std::optional<std::size_t> threads;
};

Options parse_options(const std::vector<std::string>& arguments);

}  // namespace cogo
