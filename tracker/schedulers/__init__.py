"""One adapter per batch scheduler. They build commands and read output, and store nothing."""
