// cogo-replay: runs an ONNX model over a bundle of preprocessed tensors and writes its answers.

#include <algorithm>
#include <chrono>
#include <iostream>
#include <new>

#include "bundle.h"
#include "error.h"
#include "model.h"
#include "options.h"
#include "predictions.h"
#include "scores.h"

namespace cogo {
namespace {

constexpr int kBadInput = 2;
constexpr std::chrono::seconds kProgressInterval(10);

std::size_t batch_size(const Options& options, const Header& header) {
  if (header.fixed_batch == 0) return options.batch_size.value_or(1);
  if (options.batch_size.value_or(header.fixed_batch) != header.fixed_batch) {
    fail(options.model.string(), " has a fixed batch size of ", header.fixed_batch,
         ". Remove --batch-size.");
  }
  return header.fixed_batch;
}

std::string runtime_json(const Model& model, std::size_t batch) {
  return R"({"onnxruntime":")" + Ort::GetVersionString() + R"(","provider":")" + model.provider() +
         R"(","batch_size":)" + std::to_string(batch) + "}";
}

void replay(const Options& options) {
  Bundle bundle(options.bundle);
  const Header& header = bundle.header();
  bundle.check_model(options.model);
  const std::size_t batch = batch_size(options, header);
  Model model(options, header);
  PredictionFile predictions(options.out, header.target, runtime_json(model, batch));

  std::vector<char> tensors(batch * header.image_bytes);
  auto last_shown = std::chrono::steady_clock::now();
  for (std::uint64_t done = 0; done < header.images;) {
    std::vector<Row> rows;
    char* unfilled = tensors.data();
    for (; rows.size() < batch && done < header.images; ++done, unfilled += header.image_bytes) {
      rows.push_back(bundle.read(unfilled));
    }
    // A fixed batch is filled up with zeros, as in Python.
    std::fill(unfilled, tensors.data() + tensors.size(), 0);
    const std::size_t fed = header.fixed_batch ? batch : rows.size();
    const Scores scores(model.run(tensors, fed), fed, header.class_offset + header.classes);
    for (std::size_t image = 0; image < rows.size(); ++image) {
      const auto answer = scores.top_class(image, header.class_offset);
      if (!answer) {
        fail(options.model.string(), " returned NaN or infinite scores for ", rows[image].image,
             ". Check its weights, its preprocessing and the provider's precision.");
      }
      predictions.add(rows[image], *answer);
    }
    if (const auto now = std::chrono::steady_clock::now(); now - last_shown > kProgressInterval) {
      std::cerr << "Scored " << done << " of " << header.images << " images\n";
      last_shown = now;
    }
  }
  bundle.check_intact();
  predictions.finish();
  std::cerr << "Wrote " << header.images << " predictions to " << options.out.string() << '\n';
}

void run(const std::vector<std::string>& arguments) {
  const auto has = [&](const char* flag) {
    return std::find(arguments.begin(), arguments.end(), flag) != arguments.end();
  };
  if (has("--help") || has("-h")) {
    std::cout << kUsage;
    return;
  }
  // An older library gives the C++ API a null pointer, which its first call would follow.
  if (OrtGetApiBase()->GetApi(ORT_API_VERSION) == nullptr) {
    fail("The ONNX Runtime library, ", OrtGetApiBase()->GetVersionString(),
         ", is older than the headers that this program was built with. Build against it.");
  }
  if (has("--version")) {
    std::cout << "cogo-replay on " << describe_runtime() << '\n';
    return;
  }
  replay(parse_options(arguments));
}

}  // namespace
}  // namespace cogo

int main(int argc, char** argv) {
  try {
    cogo::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::bad_alloc&) {
    std::cerr << "Error: Out of memory. Try a smaller --batch-size.\n";
  } catch (const std::exception& error) {
    std::cerr << "Error: " << error.what() << '\n';
  }
  return cogo::kBadInput;
}
