"""The `eessi` source, which does the work of the EESSI build bot's job manager."""
