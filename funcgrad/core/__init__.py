"""Internal: arrays, programs, primitives, tracing, trees and errors."""
