#include "options.h"

#include "error.h"
#include "numbers.h"

namespace cogo {

const char* const kUsage = R"(Usage: cogo-replay MODEL.onnx BUNDLE --out FILE.csv [OPTIONS]

Runs a model over the folder that 'cogo bundle' wrote for it. 'cogo score' imports the result.

Options:
  --out FILE.csv               The predictions. It must not exist yet.
  --provider NAME              ONNX Runtime's execution provider: cpu (default), cuda, xnnpack...
  --provider-option KEY=VALUE  A setting of that provider. Repeats.
  --batch-size N               Images in one pass. Default: the model's fixed batch, or else 1.
  --threads N                  Default: ONNX Runtime's choice.
  --version                    Print ONNX Runtime's version and providers.
  -h, --help                   Print this text.
)";

namespace {

constexpr std::size_t kLargestCount = 4096;

std::size_t count(const std::string& option, const std::string& text) {
  const auto value = whole_number(text);
  if (!value || *value < 1 || *value > kLargestCount) {
    fail(option, " is '", text, "'. Give a whole number from 1 to ", kLargestCount, ".");
  }
  return static_cast<std::size_t>(*value);
}

}  // namespace

Options parse_options(const std::vector<std::string>& arguments) {
  Options options;
  std::vector<std::string> paths;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string& argument = *next++;
    if (argument.rfind('-', 0) != 0) {
      paths.push_back(argument);
      continue;
    }
    const auto equals = argument.find('=');
    const std::string option = argument.substr(0, equals);
    const auto value = [&]() -> std::string {
      if (equals != std::string::npos) return argument.substr(equals + 1);
      if (next == arguments.end()) fail(option, " needs a value. See cogo-replay --help.");
      return *next++;
    };
    if (option == "--out") {
      options.out = value();
    } else if (option == "--provider") {
      options.provider = value();
    } else if (option == "--provider-option") {
      const std::string setting = value();
      const auto split = setting.find('=');
      if (split == std::string::npos) fail(option, " is '", setting, "'. Write it as KEY=VALUE.");
      options.provider_options[setting.substr(0, split)] = setting.substr(split + 1);
    } else if (option == "--batch-size") {
      options.batch_size = count(option, value());
    } else if (option == "--threads") {
      options.threads = count(option, value());
    } else {
      fail("There is no option ", option, ". See cogo-replay --help.");
    }
  }
  if (paths.size() != 2 || options.out.empty()) {
    fail("Give a model, a bundle and --out: cogo-replay MODEL.onnx BUNDLE --out FILE.csv");
  }
  options.model = paths[0];
  options.bundle = paths[1];
  return options;
}

}  // namespace cogo
