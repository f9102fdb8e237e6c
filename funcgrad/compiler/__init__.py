"""Internal: turns a Program into fused loops with planned memory. It knows no device."""
