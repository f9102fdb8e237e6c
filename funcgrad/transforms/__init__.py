"""Internal: differentiation, batching, compilation, and the control flow that they go through."""
