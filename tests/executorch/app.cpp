// An application of ExecuTorch's that knows nothing of Pumice. It loads a method and calls it for
// as long as its standard input lasts.
//
//   app MODEL.pte METHOD
//
// Everything on the pipes is an int64, but for elements. A list of tensors is a count, and for each
// its ScalarType, its rank, its sizes and its elements. Each answer starts with an error code.
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <cstdio>
#include <cstdlib>

namespace {

using executorch::extension::TensorPtr;
using executorch::runtime::EValue;

bool receive(int64_t& number) { return std::fread(&number, sizeof number, 1, stdin) == 1; }

int64_t next() {
  int64_t number = 0;
  if (!receive(number)) std::exit(2);
  return number;
}

void send(int64_t number) { std::fwrite(&number, sizeof number, 1, stdout); }

TensorPtr receive_tensor() {
  const auto type = static_cast<executorch::aten::ScalarType>(next());
  std::vector<int> sizes(next());
  for (int& size : sizes) size = static_cast<int>(next());
  TensorPtr tensor = executorch::extension::empty(sizes, type);
  if (std::fread(tensor->mutable_data_ptr(), 1, tensor->nbytes(), stdin) != tensor->nbytes()) {
    std::exit(2);
  }
  return tensor;
}

void send_tensors(const std::vector<EValue>& values) {
  send(static_cast<int64_t>(values.size()));
  for (const EValue& value : values) {
    const auto& tensor = value.toTensor();
    send(static_cast<int64_t>(tensor.scalar_type()));
    send(tensor.dim());
    for (const int size : tensor.sizes()) send(size);
    std::fwrite(tensor.const_data_ptr(), 1, tensor.nbytes(), stdout);
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  executorch::extension::Module module(argv[1]);
  send(static_cast<int64_t>(module.load_method(argv[2])));
  for (int64_t count = 0; std::fflush(stdout) == 0 && receive(count);) {
    std::vector<TensorPtr> tensors;
    while (count-- > 0) tensors.push_back(receive_tensor());
    const auto results =
        module.execute(argv[2], std::vector<EValue>(tensors.begin(), tensors.end()));
    send(static_cast<int64_t>(results.error()));
    if (results.ok()) send_tensors(*results);
  }
}
