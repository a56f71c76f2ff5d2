#pragma once

#include "ir/graph/graph.hpp"

// Inputs and outputs that are images of the application's. Such a port is the image's pixels, and
// the way from those to the model's own tensor is a formula, which fuses like any other.
namespace pumice::passes {

/// These take a lowered graph, and throw InputError for a port that is no picture.
/// `is_srgb` says that reading the image gives linear light, where the model wants what is stored.
void read_from_image(Graph& graph, size_t input, const ImagePort& image, bool is_srgb);
void write_to_image(Graph& graph, size_t output, const ImagePort& image, Pixels pixels);

/// The last of the passes: puts the nodes of those ports in their images.
void place_images(Graph& graph);
/// Undoes that.
Graph without_images(Graph graph);

}  // namespace pumice::passes
