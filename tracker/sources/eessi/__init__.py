"""The `eessi` source does the work of the EESSI build bot's job manager."""
