"""Where jobs come from, other than a person. A source reads the outside, and stores nothing."""
