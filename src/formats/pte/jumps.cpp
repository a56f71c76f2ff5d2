#include "formats/pte/jumps.hpp"

namespace pumice::formats::pte {
namespace {

[[noreturn]] void refuse_jumps() {
  fail<UnsupportedError>("the program has jumps that are no cond, map or scan");
}

}  // namespace

Jumps::Jumps(const fb::Method& method, const fb::Chain& chain)
    : method_(method), instructions_(items(chain.instructions())) {
  for (size_t position = 0; position < size(); ++position) {
    const fb::Jump* jump = instructions_[position]->action_as_Jump();
    if (jump == nullptr) continue;
    if (jump->destination() < 0) refuse_jumps();
    if (std::cmp_less_equal(jump->destination(), position)) add_loop(jump->destination(), position);
  }
}

std::optional<std::vector<int64_t>> Jumps::call_of(size_t position, std::string_view kernel,
                                                   size_t count) const {
  const fb::Call* call = position < size() ? instructions_[position]->action_as_Kernel() : nullptr;
  if (call == nullptr || call->arguments() == nullptr) return std::nullopt;
  if (call->arguments()->size() < count || call->arguments()->size() > count + 1) return {};
  if (text(at(method_.kernels(), call->callee(), "operator")->name()) != kernel) return {};
  return integers(call->arguments());
}

//         copy_(variable, initial) ...
//  start: select_copy(input, 0, round, row) ...
//         the body
//         copy_(variable, next) ...
//         et_copy_index(output, row, round) ...
//         add(round, 1, round)
//         eq(round, count, done)
//  jump:  to start unless done
//         sub(round, count, round)
void Jumps::add_loop(size_t start, size_t jump) {
  const auto increment = call_of(jump - 2, "executorch_prim::add", 3);
  if (!increment || jump < start + 2 || !call_of(jump - 1, "executorch_prim::eq", 3) ||
      !call_of(jump + 1, "executorch_prim::sub", 3)) {
    refuse_jumps();
  }
  const int64_t round = increment->front();
  Loop loop{.body = {start, jump - 2}, .end = jump + 2};
  auto& [begin, end] = loop.body;
  for (; begin < end; ++begin) {
    const auto ids = call_of(begin, "aten::select_copy", 4);
    if (!ids || (*ids)[2] != round) break;
    loop.inputs.push_back({(*ids)[0], (*ids)[3]});
  }
  for (; begin < end; --end) {
    const auto ids = call_of(end - 1, "executorch_prim::et_copy_index", 3);
    if (!ids || (*ids)[2] != round) break;
    loop.outputs.push_back({(*ids)[0], (*ids)[1]});
  }
  for (; begin < end; --end, --start) {
    const auto last = call_of(end - 1, "aten::copy_", 3);
    const auto first = call_of(start - 1, "aten::copy_", 3);
    if (!last || !first || last->front() != first->front()) break;
    loop.carried.push_back({first->front(), (*first)[1], (*last)[1]});
  }
  if (loop.inputs.empty() || !loops_.emplace(start, std::move(loop)).second) refuse_jumps();
}

const Loop* Jumps::loop_at(Stretch within) const {
  const auto found = loops_.find(within.begin);
  if (found == loops_.end()) return nullptr;
  if (found->second.end > within.end) refuse_jumps();
  return &found->second;
}

//             to otherwise unless condition
//             the first branch
//             to end unless false
//  otherwise: the second branch
//  end:
std::optional<Branch> Jumps::branch_at(Stretch within) const {
  const fb::Jump* jump = instructions_[within.begin]->action_as_Jump();
  if (jump == nullptr) return std::nullopt;
  const size_t otherwise = jump->destination();
  if (otherwise < within.begin + 2 || otherwise > within.end) refuse_jumps();
  const fb::Jump* skip = instructions_[otherwise - 1]->action_as_Jump();
  if (skip == nullptr) refuse_jumps();
  const fb::Flag* flag = at(method_.values(), skip->condition(), "value")->content_as_Flag();
  const size_t end = skip->destination();
  if (flag == nullptr || flag->value() || end < otherwise || end > within.end) refuse_jumps();
  return Branch{jump->condition(), {within.begin + 1, otherwise - 1}, {otherwise, end}};
}

}  // namespace pumice::formats::pte
