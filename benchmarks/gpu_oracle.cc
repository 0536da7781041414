// For each path on standard input, prints what LiteRT's GPU compatibility check objects to, then an empty line.
#include <fstream>
#include <iostream>
#include <sstream>

#include "tflite/tools/versioning/gpu_compatibility.h"

int main() {
  for (std::string path; std::getline(std::cin, path); std::cout << std::endl) {
    std::ostringstream file;
    file << std::ifstream(path, std::ios::binary).rdbuf();
    const std::string content = file.str();
    const auto* model = tflite::GetModel(content.data());
    for (unsigned number = 0; model->subgraphs() && number < model->subgraphs()->size(); ++number) {
      const auto* graph = model->subgraphs()->Get(number);
      for (unsigned index = 0; graph->operators() && index < graph->operators()->size(); ++index) {
        const auto* op = graph->operators()->Get(index);
        auto signature = tflite::GetOpSignature(model->operator_codes()->Get(op->opcode_index()), op, graph, model);
        // An interpreter hands these to the delegate, and the reader of files does not.
        if (op->custom_options()) signature.custom_initial_data = op->custom_options()->data();
        const auto status =
            tflite::CheckGpuDelegateCompatibility(signature, tflite::GpuCompatibilityFlags::kEnhancedBroadcast);
        if (!status.ok()) std::cout << number << " " << index << " " << status.message() << "\n";
      }
    }
  }
}
