"""How a job becomes a row: from options, from a file, from a source or by adoption."""
