#include "formats/pte/program.hpp"

#include "formats/pte/jumps.hpp"
#include "formats/pte/signatures.hpp"
#include "formats/pte/values.hpp"
#include "formats/pte/vulkan.hpp"

namespace pumice::formats::pte {
namespace {

using aten::Argument;
using aten::Ref;

class MethodReader {
 public:
  MethodReader(const fb::Method& method, Data& data)
      : method_(method), data_(data), values_(method, data, builder_) {}

  aten::Graph read() {
    refuse_foreign_delegates();
    const std::vector<int64_t> inputs = add_inputs();
    for (const fb::Chain* chain : items(method_.chains())) {
      builder_.count_arguments(count(chain->instructions()));
      const Jumps code(method_, *chain);
      if (!add_stretch(code, {0, code.size()}).empty()) refuse_move();
    }
    const std::vector<int64_t> outputs = integers(method_.outputs());
    for (size_t i = 0; i < outputs.size(); ++i) {
      builder_.graph.outputs.push_back(
          {numbered_name("output", i, outputs.size()), values_.read(outputs[i])});
    }
    make_read_integers_dynamic(inputs);
    return std::move(builder_.graph);
  }

 private:
  void refuse_foreign_delegates() const {
    for (const fb::Delegate* delegate : items(method_.delegates())) {
      if (text(delegate->backend()) == "VulkanBackend") continue;
      fail<UnsupportedError>(
          "it is compiled for ExecuTorch's {} delegate; export it again with only "
          "VulkanPartitioner() or with no partitioner, or save it with torch.export.save",
          printable(text(delegate->backend())));
    }
  }

  Shape input_shape(const fb::Tensor& tensor, const std::string& name) {
    const std::vector<int64_t> sizes = values_.sizes(tensor);
    count_elements(sizes, name);
    return guessed_shape(builder_, sizes, static_cast<Dynamism>(tensor.dynamism()));
  }

  /// Returns the value that each of the graph's inputs is.
  std::vector<int64_t> add_inputs() {
    std::vector<int64_t> ids = integers(method_.inputs());
    builder_.count_arguments(ids.size());
    std::erase_if(ids, [&](int64_t id) {
      const fb::Value& v = values_.value(id);
      return !v.content_as_Tensor() && !v.content_as_Integer() && !v.content_as_Flag();
    });
    for (size_t i = 0; i < ids.size(); ++i) {
      const fb::Value& value = values_.value(ids[i]);
      Port port{.name = numbered_name("input", i, ids.size()), .is_number = true};
      if (const fb::Tensor* tensor = value.content_as_Tensor()) {
        port = {port.name, dtype_of(tensor->scalar_type()), input_shape(*tensor, port.name)};
      } else if (const fb::Integer* integer = value.content_as_Integer()) {
        port.dtype = DType::int64;
        port.value = integer->value();
      } else {
        port.dtype = DType::boolean;
        port.value = int64_t{value.content_as_Flag()->value()};
      }
      builder_.graph.inputs.push_back({builder_.new_value(), std::move(port)});
      values_.define(ids[i], {builder_.graph.inputs.back().id});
    }
    return ids;
  }

  /// The export builds a fixed integer into the instructions, which then never read the input. So
  /// an integer input that they do read is dynamic, and gets a symbol.
  void make_read_integers_dynamic(const std::vector<int64_t>& ids) {
    for (size_t i = 0; i < ids.size(); ++i) {
      const fb::Integer* integer = values_.value(ids[i]).content_as_Integer();
      if (integer == nullptr || !values_.was_read(ids[i])) continue;
      builder_.graph.inputs[i].port.value = numbered_symbol(builder_, {}, integer->value());
    }
  }

  /// The results of a branch, by the values that it moves them to.
  using Moves = std::map<int64_t, Argument>;

  [[noreturn]] static void refuse_move() {
    fail<UnsupportedError>("the program moves values that are not the results of a cond");
  }

  Moves add_stretch(const Jumps& code, Stretch rest) {
    Moves moves;
    while (rest.begin < rest.end) {
      if (const Loop* loop = code.loop_at(rest)) {
        add_loop(code, *loop);
        rest.begin = loop->end;
      } else if (const std::optional<Branch> branch = code.branch_at(rest)) {
        add_branch(code, *branch);
        rest.begin = branch->otherwise.end;
      } else if (const fb::Move* move = code[rest.begin++].action_as_Move()) {
        moves[move->to()] = values_.read(move->from());
      } else {
        add(code[rest.begin - 1]);
      }
    }
    return moves;
  }

  void add(const fb::Instruction& instruction) {
    const size_t position = instructions_++;
    if (const fb::Call* call = instruction.action_as_Kernel()) return add_kernel(*call, position);
    if (const fb::Call* call = instruction.action_as_Delegate()) {
      return add_delegate(*call, position);
    }
    if (instruction.action_type() == fb::Action::Free) return;
    fail<FormatError>("the program is damaged: an instruction is of an unknown kind");
  }

  aten::ValueId define(int64_t id) {
    const aten::ValueId value = builder_.new_value();
    values_.define(id, {value});
    return value;
  }

  /// What `read` defines holds only within the body.
  aten::Body read_body(const std::function<void(aten::Body&)>& read) {
    aten::Body body;
    body.nodes = builder_.nested([&] { values_.locally([&] { read(body); }); });
    return body;
  }

  void add_branch(const Jumps& code, const Branch& branch) {
    aten::Node node{.op = "higher_order.cond",
                    .name = fmt::format("cond_{}", instructions_++),
                    .arguments = {{"pred", values_.read(branch.condition)}}};
    std::vector<std::vector<int64_t>> targets;
    for (const Stretch& stretch : {branch.taken, branch.otherwise}) {
      node.bodies.push_back(read_body([&](aten::Body& body) {
        targets.emplace_back();
        for (const auto& [target, value] : add_stretch(code, stretch)) {
          targets.back().push_back(target);
          body.results.push_back(value);
        }
      }));
    }
    if (targets.front() != targets.back()) refuse_move();
    for (const int64_t id : targets.front()) node.outputs.push_back(define(id));
    builder_.add(std::move(node));
  }

  void add_loop(const Jumps& code, const Loop& loop) {
    Argument::List initial;
    Argument::List inputs;
    for (const Loop::Carried& carried : loop.carried) {
      initial.push_back(values_.read(carried.initial));
    }
    for (const Loop::Rows& input : loop.inputs) inputs.push_back(values_.read(input.whole));
    aten::Node node{.op = "higher_order.scan",
                    .name = fmt::format("scan_{}", instructions_++),
                    .arguments = {{"carried", {initial}}, {"xs", {inputs}}}};
    node.bodies.push_back(read_body([&](aten::Body& body) {
      for (const auto& carried : loop.carried) body.parameters.push_back(define(carried.variable));
      for (const auto& input : loop.inputs) body.parameters.push_back(define(input.row));
      if (!add_stretch(code, loop.body).empty()) refuse_move();
      for (const auto& carried : loop.carried) body.results.push_back(values_.read(carried.next));
      for (const auto& output : loop.outputs) body.results.push_back(values_.read(output.row));
    }));
    for (const auto& carried : loop.carried) node.outputs.push_back(define(carried.variable));
    for (const auto& output : loop.outputs) node.outputs.push_back(define(output.whole));
    builder_.add(std::move(node));
  }

  /// The arguments are the schema's, `out` ones included, and then the result.
  void add_kernel(const fb::Call& call, size_t position) {
    const fb::Kernel& kernel = *at(method_.kernels(), call.callee(), "operator");
    const std::string_view name = text(kernel.name());
    const std::vector<int64_t> ids = integers(call.arguments());
    builder_.count_arguments(ids.size());
    const std::optional<Signature> signature = kernel_signature(name, text(kernel.overload()));
    aten::Node node{.op = printable(fmt::format("{}.{}", name, text(kernel.overload()))),
                    .name = fmt::format("kernel_{}", position)};
    if (ids.size() <= (signature ? signature->arguments.size() : 0)) {
      fail<FormatError>("the program is damaged: {} has too few arguments", node.op);
    }
    const std::vector<int64_t> results = values_.members(ids.back());

    if (signature) {
      node.op = signature->op;
      node.arguments = named_arguments(*signature, ids);
      const fb::Tensor* result = values_.tensor(ids.back());
      if (signature->dtype_from_result && result != nullptr) {
        node.arguments.push_back({"dtype", {dtype_of(result->scalar_type())}});
      }
    } else {
      // It will be reported as unsupported, with whatever else is missing on the way to it.
      for (const int64_t id : ids) {
        if (values_.is_defined(id)) node.arguments.push_back({"", values_.read(id)});
      }
    }
    for (const int64_t id : results) node.outputs.push_back(define(id));
    builder_.add(std::move(node));
  }

  std::vector<aten::NamedArgument> named_arguments(const Signature& signature,
                                                   const std::vector<int64_t>& ids) {
    std::vector<aten::NamedArgument> arguments;
    for (size_t i = 0; i < signature.arguments.size(); ++i) {
      const std::string_view name = signature.arguments[i];
      if (name.empty()) continue;
      Argument argument = values_.read(ids[i]);
      const auto* code = std::get_if<int64_t>(&argument.value);
      if (code != nullptr && name.ends_with("dtype")) argument = {dtype_of(*code)};
      arguments.push_back({std::string(name), std::move(argument)});
    }
    return arguments;
  }

  void add_delegate(const fb::Call& call, size_t position) {
    const std::string name = fmt::format("delegate_{}", position);
    builder_.count_arguments(count(call.arguments()));
    std::vector<Operand> operands;
    for (const int64_t id : integers(call.arguments())) {
      const fb::Tensor* tensor = values_.tensor(id);
      const auto write = [this, id, tensor, &name](Ref ref, std::optional<DType> dtype) {
        if (tensor != nullptr && dtype != dtype_of(tensor->scalar_type())) {
          ref = builder_.cast(ref, dtype_of(tensor->scalar_type()), name + "_output");
        }
        values_.define(id, ref);
      };
      operands.push_back({.sizes = tensor ? std::optional(values_.sizes(*tensor)) : std::nullopt,
                          .is_defined = values_.is_defined(id),
                          .read = [this, id] { return values_.read(id); },
                          .write = write});
    }
    const fb::Delegate& delegate = *at(method_.delegates(), call.callee(), "delegate");
    const auto named = [this](std::string_view key) { return data_.named(key); };
    inline_vulkan(data_.blob(delegate), operands, name, named, builder_);
  }

  const fb::Method& method_;
  Data& data_;
  GraphBuilder builder_;
  Values values_;
  size_t instructions_ = 0;
};

}  // namespace

bool is_program(const Bytes& file) {
  const auto is_digit = [&](size_t at) {
    return as_text(file)[at] >= '0' && as_text(file)[at] <= '9';
  };
  return file.span.size() >= 8 && has_text_at(file, 4, "ET") && is_digit(6) && is_digit(7);
}

size_t count_methods(const Bytes& file) {
  return has_text_at(file, 4, "ET12") ? count(Data(file, {}).program()->methods()) : 0;
}

std::vector<aten::Method> read(const Bytes& file, MethodChoice wanted,
                               const std::filesystem::path& path) {
  if (!has_text_at(file, 4, "ET12")) {
    fail<FormatError>(
        "its ExecuTorch format is {}, but Pumice reads ET12; update the older of the two",
        as_text(file).substr(4, 4));
  }
  Data data(file, path);
  const std::vector methods = items(data.program()->methods());
  std::vector<std::string> names;
  for (const fb::Method* each : methods) names.push_back(printable(text(each->name())));
  std::vector<aten::Method> chosen;
  for (const size_t i : choose_methods(names, wanted, "forward")) {
    chosen.push_back({names[i], MethodReader(*methods[i], data).read()});
  }
  return chosen;
}

}  // namespace pumice::formats::pte
