"""Running one `pmap` across MPI ranks, and splitting a domain over its shards."""

from funcgrad.distributed._halo import halo_exchange
from funcgrad.distributed._job import initialize, is_initialized, shutdown

__all__ = ["halo_exchange", "initialize", "is_initialized", "shutdown"]
