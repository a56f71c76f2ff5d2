#include <algorithm>
#include <utility>

#include "ops/control/steps.hpp"
#include "ops/elementwise/math.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/movement/movement.hpp"
#include "ops/random/generator.hpp"

// Recurrent layers: unrolled over a short length that is known at load, and otherwise a loop.
namespace pumice::ops {
namespace {

/// Each step is a few kernels, so a longer sequence would make the model slow to load.
constexpr int64_t most_unrolled_steps = 256;
/// Each round of a loop waits for the GPU once, which takes about as long as a few steps.
constexpr int64_t steps_per_round = 8;

/// One kind of cell. Its state is the hidden vector and, for an LSTM, the cell vector.
struct Cell {
  /// Takes the projections of the input and of the hidden vector, each with all the gates.
  Values (*step)(Call&, const Value& input, const Value& hidden, const Values& state);
  size_t states = 1;
};

Value gate(Call& c, const Value& gates, int which, int count) {
  c.require(equal(gates.size(-1) % count, 0), "size {} is not that of {} gates",
            {gates.size(-1), count});
  const Expr size = gates.size(-1) / count;
  return read(slice_view(gates.shape(), gates.rank() - 1, which * size, size), gates);
}

Values lstm_step(Call& c, const Value& input, const Value& hidden, const Values& state) {
  const auto sum = [&](int which) { return gate(c, input + hidden, which, 4); };
  const Value cell = sigmoid(sum(1)) * state[1] + sigmoid(sum(0)) * tanh(sum(2));
  return {sigmoid(sum(3)) * tanh(cell), cell};
}

Values gru_step(Call& c, const Value& input, const Value& hidden, const Values& state) {
  const Value reset = sigmoid(gate(c, input + hidden, 0, 3));
  const Value keep = sigmoid(gate(c, input + hidden, 1, 3));
  const Value fresh = tanh(gate(c, input, 2, 3) + reset * gate(c, hidden, 2, 3));
  return {fresh + keep * (state[0] - fresh)};
}

Values tanh_step(Call&, const Value& input, const Value& hidden, const Values&) {
  return {tanh(input + hidden)};
}
Values relu_step(Call&, const Value& input, const Value& hidden, const Values&) {
  return {relu(input + hidden)};
}

/// As parts of one tensor, which one kernel computes.
Values stored_together(Call& c, const Values& parts) {
  if (parts.size() == 1) return {c.store(parts[0])};
  const Value all = c.store(stack(c, parts, 0));
  Values views;
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    views.push_back(read(select_view(all.shape(), 0, i), all));
  }
  return views;
}

Values initial_state(Call& c, const Cell& cell) {
  Values state = c.tensors("hx");
  require_count("hx", state.size(), cell.states);
  return state;
}

Operator single_step(Cell cell) {
  return [cell](Call& c) {
    const Values state = initial_state(c, cell);
    const Value input = linear(c, c.tensor("input"), c.tensor("w_ih"), c.optional_tensor("b_ih"));
    return cell.step(c, input, linear(c, state[0], c.tensor("w_hh"), c.optional_tensor("b_hh")),
                     state);
  };
}

/// One layer in one direction. Its parameters are two weights, maybe two biases, and maybe the
/// projection of an LSTM.
struct DirectedLayer {
  std::span<const Value> parameters;
  bool biased = false;
  bool backwards = false;
  int time = 0;

  std::optional<Value> bias(int which) const {
    return biased ? std::optional(parameters[2 + which]) : std::nullopt;
  }

  /// Gives the hidden vectors of all steps, and leaves the last `state`.
  Value run(Call& c, const Cell& cell, const Value& x, Values& state) const {
    c.require(less(0, x.size(time)), "the sequence is empty");
    const Value inputs = c.store(linear(c, x, parameters[0], bias(0)));
    const std::optional<int64_t> length = x.size(time).constant();
    return c.store(length && *length <= most_unrolled_steps ? unroll(c, cell, inputs, state)
                                                            : loop(c, cell, inputs, state));
  }

 private:
  /// Between a step and its place in the sequence, either way.
  Expr place(const Value& inputs, const Expr& step) const {
    return backwards ? inputs.size(time) - 1 - step : step;
  }

  /// The state stays as it is unless the step `is_inside` the sequence.
  Values advance(Call& c, const Cell& cell, const Value& inputs, const Expr& step,
                 const Values& state, const Expr& is_inside = 1) const {
    const Value input = read(select_view(inputs.shape(), time, place(inputs, step)), inputs);
    Values next = cell.step(c, input, linear(c, state[0], parameters[1], bias(1)), state);
    const bool projects = parameters.size() % 2 == 1;
    if (projects) next[0] = linear(c, c.store(next[0]), parameters.back(), {});
    for (size_t s = 0; s < next.size() && !proven(is_inside); ++s) {
      next[s] = where(Value(Number::boolean(is_inside), &c), next[s], state[s]);
    }
    return projects ? Values{c.store(next[0]), c.store(next[1])} : stored_together(c, next);
  }

  Value unroll(Call& c, const Cell& cell, const Value& inputs, Values& state) const {
    Values outputs;
    for (int64_t step = 0; step < inputs.size(time).offset(); ++step) {
      state = advance(c, cell, inputs, step, state);
      outputs.push_back(state[0]);
    }
    if (backwards) std::ranges::reverse(outputs);
    return stack(c, outputs, time);
  }

  Value loop(Call& c, const Cell& cell, const Value& inputs, Values& state) const {
    const Expr length = inputs.size(time);
    const auto round = [&](const Expr& at, Values now) {
      Values outputs;
      for (int64_t i = 0; i < steps_per_round; ++i) {
        // The last round may run past the end.
        const Expr step = at * steps_per_round + i;
        now = advance(c, cell, inputs, min(step, length - 1), now, i == 0 ? 1 : less(step, length));
        outputs.push_back(now[0]);
      }
      return Round{.carried = now, .rows = {stack(c, outputs, 0)}};
    };
    state = counted_loop(c, ceil_div(length, steps_per_round), state, round);
    const Value rounds = state.back();
    state.pop_back();
    return remap(c, rounds, inserted(state[0].shape(), time, length), [&](const Index& index) {
      const Expr step = place(inputs, index[time]);
      return inserted(inserted(erased(index, time), 0, step % steps_per_round), 0,
                      step / steps_per_round);
    });
  }
};

Values layers(Call& c, const Cell& cell) {
  const double dropped = c.constant("dropout") * (c.flag("train") ? 1 : 0);
  const Values initial = initial_state(c, cell);
  const Values parameters = c.tensors("params");
  const bool biased = c.flag("has_biases");
  const int directions = c.flag("bidirectional") ? 2 : 1;
  const int64_t layer_count =
      std::clamp<int64_t>(c.integer("num_layers"), 1, INT32_MAX) * directions;
  const size_t each = parameters.size() / layer_count;
  const bool projects_without_cell = each % 2 == 1 && cell.states == 1;
  if (each * layer_count != parameters.size() || each / 2 != (biased ? 2 : 1) ||
      projects_without_cell) {
    fail<FormatError>("{} parameters do not fit the layers", parameters.size());
  }
  for (const Value& state : initial) {
    c.require(equal(state.size(0), layer_count), "there are {} initial states for {} layers",
              {state.size(0), layer_count});
  }

  Value x = c.tensor("input");
  Call::require_rank(x, 3, 3);
  std::vector<Values> finals(initial.size());
  Values outputs;
  for (int64_t i = 0; i < layer_count; ++i) {
    if (i > 0 && i % directions == 0) x = c.store(dropout(c, x, dropped));
    Values state;
    for (const Value& all : initial) state.push_back(read(select_view(all.shape(), 0, i), all));
    const DirectedLayer layer = {std::span(parameters).subspan(i * each, each), biased,
                                 i % directions == 1, c.flag("batch_first") ? 1 : 0};
    outputs.push_back(layer.run(c, cell, x, state));
    for (size_t s = 0; s < state.size(); ++s) finals[s].push_back(state[s]);
    if (std::ssize(outputs) == directions)
      x = c.store(concatenate(c, std::exchange(outputs, {}), 2));
  }
  Values results = {x};
  for (const Values& states : finals) results.push_back(stack(c, states, 0));
  return results;
}

void add_cell(Table& table, std::string_view name, Cell cell) {
  table.add(fmt::format("aten.{}_cell", name), single_step(cell));
  table.add(fmt::format("aten.{}.input", name), [cell](Call& c) { return layers(c, cell); });
}

}  // namespace

void add_recurrent(Table& table) {
  add_cell(table, "lstm", {lstm_step, 2});
  add_cell(table, "gru", {gru_step});
  add_cell(table, "rnn_tanh", {tanh_step});
  add_cell(table, "rnn_relu", {relu_step});
}

}  // namespace pumice::ops
