#pragma once

#include <set>
#include <vector>

#include "ir/graph/signature.hpp"
#include "ir/symbolic/term.hpp"

namespace pumice {

/// What the host does in the course of a call, between the work of the GPU.
///
/// A *variable* is an input node that no port or state feeds, but a step: the result of a branch,
/// or what a loop carries. Other nodes have no place among the steps. They are computed when a step
/// or an output needs them.
struct HostStep {
  enum class Kind {
    /// Makes all its `assignments`, `readings` and `settings` at once.
    assign,
    /// Ends the call unless `requirement` holds.
    require,
    /// Gives `variable` new memory, with undefined elements.
    allocate,
    /// Takes `body` if `condition` holds, and else `otherwise`.
    branch,
    /// Takes `body` for as long as `condition` holds.
    loop,
    /// Only in a Script: runs `segment`.
    run,
  };

  struct Assignment {
    NodeId variable = 0;
    NodeId value = 0;
    /// The value is the variable with a part replaced, and is written over it.
    bool in_place = false;
  };
  /// The symbol becomes the one element of a node. A float gives the bits of a double.
  struct Reading {
    int symbol = 0;
    NodeId value = 0;
  };
  struct Setting {
    int symbol = 0;
    Expr value;
  };

  Kind kind = Kind::assign;
  std::vector<Assignment> assignments;
  std::vector<Reading> readings;
  std::vector<Setting> settings;
  Requirement requirement;
  NodeId variable = 0;
  Expr condition;
  std::vector<HostStep> body;
  std::vector<HostStep> otherwise;
  /// Of a branch or loop: the nodes before this one belong outside it.
  NodeId first_node = 0;
  int segment = 0;
};

/// Calls `visitor` for each step in order, nested ones too.
void for_each_step(const std::vector<HostStep>& steps,
                   const std::function<void(const HostStep&)>& visitor);

/// Adds the symbols that the expression mentions, outside the terms of its `data`.
void collect_symbols(const Expr& expr, std::set<int>& symbols);

}  // namespace pumice
