"""Access to the operating system: commands, HTTP, files, processes, secrets, logs and plugins."""
