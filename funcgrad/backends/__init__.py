"""Internal: one package for each kind of device, behind the interface in `core.backend`."""
