"""The state machine, and the rules that choose its events. Nothing here does I/O."""
