// Writes the CSV file that `cogo score` imports: all of it, or none.
#pragma once

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <string>

#include "bundle.h"

namespace cogo {

class PredictionFile {
 public:
  // `target` and `runtime` are JSON, and go in the first row only.
  PredictionFile(const std::filesystem::path& path, const std::string& target,
                 const std::string& runtime);
  ~PredictionFile();

  void add(const Row& row, std::size_t prediction);

  // Gives the file its name.
  void finish();

 private:
  void check_unused() const;
  void check_written() const;

  std::filesystem::path path_;
  std::filesystem::path partial_;
  std::ofstream file_;
  std::string last_columns_;
};

}  // namespace cogo
